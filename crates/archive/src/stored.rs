//! Reading one snapshot, and finding out whether it can be restored.

use anyhow::{Error, Result, bail, ensure};
use capstan_store::{Bucket, is_absent};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;

use crate::checksum::Checksum;
use crate::layout::{DATABASE, KEYRING, MANIFEST, SEALED_DATABASE};
use crate::{Identities, Keyring, Keys, Manifest, database, sealing};

const MOST_KEYS_NAMED: usize = 5;
const LONGEST_ENDPOINT: usize = 260;
const LARGEST_KEYRING: usize = 16 << 20;

/// Why a snapshot must not be restored. Any other error may pass.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Refusal(String);

impl Refusal {
    pub fn new(why: impl Into<String>) -> Self {
        Self(why.into())
    }
}

pub struct Stored<'a> {
    bucket: &'a Bucket,
    pub name: String,
    pub manifest: Manifest,
}

/// What a sound snapshot's database says.
#[derive(Default)]
pub struct Contents {
    /// `None` if the database cannot be read, in which case its encryption at rest has not been checked either.
    pub revision: Option<i64>,
    /// The control plane's endpoint when it was taken, unless ConfigMaps are encrypted.
    pub endpoint: Option<String>,
}

/// What is noted of a live key.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Note {
    MissingKey(String),
    Endpoint(String),
}

type Noter<'a> = Box<dyn Fn(&[u8], &[u8]) -> Option<Note> + Send + 'a>;

/// Takes in a snapshot's plain text as it streams past.
pub(crate) struct Reading<'a> {
    manifest: &'a Manifest,
    sum: Mutex<Checksum>,
    database: Mutex<database::Reader<Note, Noter<'a>>>,
}

impl<'a> Stored<'a> {
    pub async fn find(bucket: &'a Bucket, name: &str) -> Result<Self> {
        let (text, _) = bucket.read(&format!("{name}{MANIFEST}")).await.map_err(refuse_absence)?;
        Ok(Self { bucket, name: name.to_owned(), manifest: Manifest::parse(&text).map_err(Refusal)? })
    }

    /// It is the work of whoever has the key of the manifest's CA.
    pub async fn keyring(&self, identities: &Identities) -> Result<Keyring> {
        let mut pieces = sealing::open(identities, self.download(KEYRING).await?).await?.boxed();
        let mut text = Vec::new();
        while let Some(piece) = pieces.try_next().await? {
            text.extend(piece);
            let limit = LARGEST_KEYRING >> 20;
            ensure!(text.len() <= LARGEST_KEYRING, Refusal(format!("its Secrets exceed the limit of {limit} MiB")));
        }
        Keyring::parse(&text, &self.manifest)
    }

    /// Reads it whole. `keys` are those that the restored API server will have, if they are known.
    pub async fn read(&self, identities: Option<&Identities>, keys: Option<&Keys>) -> Result<Contents> {
        let reading = self.reading(keys);
        let mut pieces = self.pieces(identities).await?.inspect(|piece| reading.add(piece));
        while pieces.try_next().await?.is_some() {}
        drop(pieces);
        reading.finish()
    }

    pub(crate) fn reading<'b>(&'b self, keys: Option<&'b Keys>) -> Reading<'b> {
        let noter: Noter<'b> = Box::new(move |key, value| note(keys, key, value));
        Reading { manifest: &self.manifest, sum: Mutex::default(), database: Mutex::new(database::Reader::new(noter)) }
    }

    pub(crate) async fn pieces(&self, identities: Option<&Identities>) -> Result<BoxStream<'static, Result<Vec<u8>>>> {
        match identities {
            _ if !self.manifest.is_encrypted() => self.download(DATABASE).await,
            Some(identities) => Ok(sealing::open(identities, self.download(SEALED_DATABASE).await?).await?.boxed()),
            None => bail!(Refusal::new("it is encrypted, and no identity was given")),
        }
    }

    async fn download(&self, ending: &str) -> Result<BoxStream<'static, Result<Vec<u8>>>> {
        self.bucket.download(&format!("{}{ending}", self.name)).await.map_err(refuse_absence)
    }
}

impl Reading<'_> {
    pub fn add(&self, piece: &Result<Vec<u8>>) {
        if let Ok(bytes) = piece {
            self.sum.lock().add(bytes);
            self.database.lock().add(bytes);
        }
    }

    pub fn finish(self) -> Result<Contents> {
        let sum = self.sum.into_inner();
        let taken = self.manifest.size_bytes;
        ensure!(sum.size == taken, Refusal(format!("it has {} bytes, and had {taken} when it was taken", sum.size)));
        let matches = sum.hex() == self.manifest.sha256 && sum.is_whole();
        ensure!(matches, Refusal::new("its content does not match its checksum"));

        let Some(database) = self.database.into_inner().finish() else { return Ok(Contents::default()) };
        let mut contents = Contents { revision: Some(database.revision), endpoint: None };
        let mut missing = Vec::new();
        for note in database.notes {
            match note {
                Note::MissingKey(key) => missing.push(key),
                Note::Endpoint(endpoint) => contents.endpoint = Some(endpoint),
            }
        }
        missing.truncate(MOST_KEYS_NAMED);
        ensure!(
            missing.is_empty(),
            Refusal(format!(
                "it is encrypted with {}, which the spec's EncryptionConfiguration lacks or has with another value",
                missing.join(" and ")
            ))
        );
        Ok(contents)
    }
}

fn refuse_absence(error: Error) -> Error {
    if is_absent(&error) { Refusal::new("the store does not have it").into() } else { error }
}

fn note(keys: Option<&Keys>, key: &[u8], value: &[u8]) -> Option<Note> {
    if let Some(missing) = keys.and_then(|keys| keys.missing_for(key, value)) {
        return Some(Note::MissingKey(missing));
    }
    let text = key.ends_with(b"/configmaps/kube-system/kubeadm-config").then(|| String::from_utf8_lossy(value))?;
    let endpoint = text.lines().find_map(|line| line.strip_prefix("controlPlaneEndpoint: "))?;
    Some(Note::Endpoint(endpoint.trim_matches(['"', '\'']).chars().take(LONGEST_ENDPOINT).collect()))
}
