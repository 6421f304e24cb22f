//! The files to write, in either format: the cluster's certificates and the spec's `files`.

use anyhow::{Context, Result, bail};
use capstan_api::bootstrap::{self, Encoding, FileContentFormat};
use capstan_budget::Budget;
use capstan_pki::Purpose;
use serde_json::Value;

use super::{Certificates, Input, Role, given, go_template};

pub struct File {
    /// Where in the spec it comes from, for messages.
    pub field: String,
    pub path: String,
    pub owner: Option<String>,
    pub permissions: Option<String>,
    pub encoding: Option<Encoding>,
    pub append: bool,
    pub content: Content,
}

pub enum Content {
    /// The user's text, in which cloud-init evaluates Jinja.
    Text(String),
    /// Written as it is.
    Bytes(Vec<u8>),
    Yaml(Vec<Document>),
}

pub struct Document {
    pub field: &'static str,
    pub value: Value,
}

impl File {
    pub fn for_root(field: &str, path: &str, permissions: &str, content: Content) -> Self {
        let owner = Some("root:root".to_owned());
        let permissions = Some(permissions.to_owned());
        Self { field: field.into(), path: path.into(), owner, permissions, encoding: None, append: false, content }
    }
}

pub fn certificates_and_own(input: &Input, budget: &Budget) -> Result<Vec<File>> {
    let own =
        input.spec.files.iter().enumerate().map(|(index, file)| own(input, budget, format!("files[{index}]"), file));
    certificates(input)?.into_iter().map(Ok).chain(own).collect()
}

pub fn certificates_directory<'a>(input: &Input<'a>) -> &'a str {
    given(&input.spec.cluster_configuration.certificates_dir).unwrap_or("/etc/kubernetes/pki").trim_end_matches('/')
}

fn certificates(input: &Input) -> Result<Vec<File>> {
    let certificates = match (input.role, input.certificates) {
        (Role::Worker, _) => return Ok(Vec::new()),
        (_, Certificates::All(certificates)) => certificates,
        (_, Certificates::ClusterCa(_)) => bail!("a control-plane machine needs all of the cluster's certificates"),
    };
    let cluster = &input.spec.cluster_configuration;
    let directory = certificates_directory(input);

    let mut files = Vec::new();
    for purpose in Purpose::GENERATED.into_iter().chain([Purpose::EtcdClient]) {
        let (certificate_path, key_path) = match (purpose, &cluster.etcd.external) {
            (Purpose::EtcdCa, Some(etcd)) => (etcd.ca_file.clone(), None),
            (Purpose::EtcdClient, Some(etcd)) => (etcd.cert_file.clone(), Some(etcd.key_file.clone())),
            (Purpose::EtcdClient, None) => continue,
            _ => {
                let (certificate, key) = purpose.file_names();
                (format!("{directory}/{certificate}"), Some(format!("{directory}/{key}")))
            }
        };
        let Some(pair) = certificates.get(purpose) else { continue };
        let is_keyless = input.certificate_key.is_some();
        let key_path = key_path.filter(|_| !is_keyless);
        // `sa.pub` may hold the private key itself.
        let certificate_path = Some(certificate_path).filter(|_| !is_keyless || purpose != Purpose::ServiceAccount);
        for (path, permissions, pem) in [(certificate_path, "0640", &pair.cert), (key_path, "0600", &pair.key)] {
            if let Some(path) = path.filter(|_| !pem.is_empty()) {
                files.push(File::for_root(
                    "clusterConfiguration",
                    &path,
                    permissions,
                    Content::Bytes(pem.clone().into()),
                ));
            }
        }
    }
    Ok(files)
}

fn own(input: &Input, budget: &Budget, field: String, file: &bootstrap::File) -> Result<File> {
    let bytes = match &file.content_from {
        Some(source) => input.secret(&format!("{field}.contentFrom"), source)?.to_vec(),
        None => file.content.clone().unwrap_or_default().into_bytes(),
    };
    let content = match (String::from_utf8(bytes), file.content_format) {
        (Ok(text), Some(FileContentFormat::Template)) => {
            let control_plane = given(&input.cluster.control_plane_version);
            let versions = go_template::Versions { machine: input.kubernetes_version, control_plane };
            let expanded = go_template::expand(budget, &text, versions, file.content_from.is_some());
            Content::Text(expanded.with_context(|| format!("{field} is not a usable template"))?)
        }
        (Err(_), Some(FileContentFormat::Template)) => bail!("{field} is a template, but its content is not UTF-8"),
        (Ok(text), _) => Content::Text(text),
        (Err(binary), _) => Content::Bytes(binary.into_bytes()),
    };
    Ok(File {
        field,
        path: file.path.clone(),
        owner: given(&file.owner).map(str::to_owned),
        permissions: given(&file.permissions).map(str::to_owned),
        encoding: file.encoding,
        append: file.append.unwrap_or(false),
        content,
    })
}
