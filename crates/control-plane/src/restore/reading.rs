//! The job that reads a snapshot whole, before a restore begins.

use anyhow::{Context, Result, anyhow};
use capstan_api::control_plane::{CapstanRestore, IDENTITY_KEY};
use capstan_api::meta::Meta;
use capstan_api::version::Version;
use capstan_archive::{Archive, Contents, CopyKey, Identities, Keyring, Keys, Refusal, Stored};
use capstan_planner::restore::Record;
use capstan_runtime::certificates::entry;

use crate::subject::Subject;

pub struct Reading {
    pub archive: Archive,
    /// With the request's own settings.
    pub record: Record,
    /// That of the machine which would start from it.
    pub version: Version,
    /// Those that its API server will have, if they are known.
    pub keys: Option<Keys>,
    pub identities: Option<Identities>,
}

/// A snapshot that can be restored.
pub struct Verified {
    /// What the reading was given, and what it has found.
    pub record: Record,
    pub unsealed: Option<(CopyKey, Keyring)>,
}

impl Reading {
    /// A [`Refusal`] says why it must not be restored, and any other error may pass.
    pub async fn run(self) -> Result<Verified> {
        let Self { archive, mut record, version, keys, identities } = self;
        let stored = Stored::find(&archive.bucket, &record.snapshot).await?;
        stored.manifest.check_suits(&archive.owner, &version).map_err(Refusal::new)?;
        let mut unsealed = None;
        let Contents { revision, endpoint } = if stored.manifest.is_encrypted() {
            let lack = Refusal::new("it is encrypted, so spec.identitySecretName must name a Secret with an identity");
            let identities = identities.ok_or(lack)?;
            let keyring = stored.keyring(&identities).await?;
            let (contents, copy_key) = archive.copy(&stored, &identities, keys.as_ref(), &record.request).await?;
            record.has_copy = true;
            record.brings_keys_back = super::keys::are_to_come_back(&keyring, &archive.owner.ca_hash);
            unsealed = Some((copy_key, keyring));
            contents
        } else {
            stored.read(None, keys.as_ref()).await?
        };
        if record.makes_before_breaking {
            let advice = "the first machine needs to write to the store, unless spec.deleteMachinesFirst is set";
            archive.try_signal().await.context(advice)?;
        }
        let sha256 = stored.manifest.sha256;
        Ok(Verified { record: Record { sha256, revision, endpoint, ..record }, unsealed })
    }
}

/// `None` if the request names none. A Secret that is missing may still come.
pub async fn identities(subject: &Subject<'_>, request: &CapstanRestore) -> Result<Option<Identities>> {
    let Some(name) = &request.spec.identity_secret_name else { return Ok(None) };
    let secret = subject.stores.secrets.get_live(request.ns(), name).await?;
    let secret = secret.with_context(|| format!("the Secret {name} does not exist"))?;
    let text = entry(&secret, IDENTITY_KEY).ok_or_else(|| anyhow!("it has no key `{IDENTITY_KEY}`"));
    let identities = text.and_then(|text| Identities::parse(&String::from_utf8_lossy(text)));
    Ok(Some(identities.map_err(|error| Refusal::new(format!("the Secret {name}: {error}")))?))
}
