//! Fitting user data into a cloud's limit.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;

use crate::{ErrorKind, InstanceRequest, Result};

/// For a machine in a container. Whatever its image says, cloud-init must not look for a metadata service: it could
/// find the host's.
pub const CLOUD_INIT_SETTINGS: &str = "datasource_list: [NoCloud, None]\nnetwork: {config: disabled}\n";

#[derive(Clone, Copy)]
pub enum Form<'a> {
    Plain(&'a [u8]),
    Gzip(&'a [u8]),
}

/// The user data as `encode` would send it, compressed only if it is otherwise longer than `limit`. `encode` gives
/// `None` for a form that the cloud cannot carry, or that the user has ruled out.
pub fn fit(request: &InstanceRequest<'_>, limit: usize, encode: impl Fn(Form<'_>) -> Option<String>) -> Result<String> {
    let mut sizes = Vec::new();
    let mut attempt = |form, label| {
        let encoded = encode(form)?;
        sizes.push(format!("{} bytes {label}", encoded.len()));
        (encoded.len() <= limit).then_some(encoded)
    };
    if let Some(encoded) = attempt(Form::Plain(request.user_data), "as it is") {
        return Ok(encoded);
    }
    // Ignition, unlike cloud-init, does not unpack what it is given.
    let packed = if request.ignition { None } else { gzip(request.user_data) };
    packed.as_deref().and_then(|packed| attempt(Form::Gzip(packed), "compressed")).ok_or_else(|| {
        match sizes.is_empty() {
            true => ErrorKind::UnusableUserData.with("the user data is in no form that this backend can carry"),
            false => {
                let problem = format!("the user data takes {}, and the limit is {limit} bytes", sizes.join(" and "));
                ErrorKind::UserDataTooLarge.with(problem)
            }
        }
    })
}

/// For backends whose images boot only with cloud-init.
pub fn require_cloud_init(request: &InstanceRequest<'_>) -> Result<()> {
    match request.ignition {
        true => Err(ErrorKind::UnusableUserData
            .with("the bootstrap Secret holds Ignition, and this backend boots with cloud-init")),
        false => Ok(()),
    }
}

/// The same input gives the same bytes, so a repeated create call is recognised as one.
fn gzip(data: &[u8]) -> Option<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::best());
    encoder.write_all(data).and_then(|()| encoder.finish()).ok()
}

#[cfg(test)]
mod tests {
    use base64::prelude::*;

    use super::*;

    fn fitted(user_data: &[u8], ignition: bool, limit: usize) -> Result<Vec<u8>> {
        let request = InstanceRequest {
            machine: "a",
            spec: &Default::default(),
            kubernetes_version: None,
            control_plane: false,
            api_server_port: 6443,
            cluster_addresses: Vec::new(),
            group: None,
            failure_domain: None,
            user_data,
            ignition,
        };
        let encoded = fit(&request, limit, |(Form::Plain(data) | Form::Gzip(data))| Some(BASE64_STANDARD.encode(data)));
        encoded.map(|encoded| BASE64_STANDARD.decode(encoded).unwrap())
    }

    #[test]
    fn user_data_is_compressed_only_when_it_has_to_be() {
        let data = [b'a'; 3000];
        assert_eq!(fitted(&data, false, 4000).unwrap(), data);
        let mut unpacked = flate2::write::GzDecoder::new(Vec::new());
        unpacked.write_all(&fitted(&data, false, 3999).unwrap()).unwrap();
        assert_eq!(unpacked.finish().unwrap(), data);
    }

    #[test]
    fn a_refusal_gives_the_sizes() {
        let packed = fitted(&[b'a'; 3000], false, 3999).unwrap().len().div_ceil(3) * 4;
        let expected =
            format!("the user data takes 4000 bytes as it is and {packed} bytes compressed, and the limit is 10 bytes");
        assert_eq!(fitted(&[b'a'; 3000], false, 10).unwrap_err().message, expected);
        let expected = "the user data takes 4000 bytes as it is, and the limit is 3999 bytes";
        assert_eq!(fitted(&[b'a'; 3000], true, 3999).unwrap_err().message, expected);
    }
}
