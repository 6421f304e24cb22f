//! Streams in the `age` format.

use std::io::{self, Write};
use std::sync::Arc;

use age::{DecryptError, Decryptor, IdentityFile};
use anyhow::{Result, anyhow, ensure};
use capstan_api::control_plane::encryptor;
use futures::io::Cursor;
use futures::{AsyncRead, AsyncReadExt, Stream, StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use crate::Refusal;

/// Of each piece that [`open`] gives, but the last.
pub const PIECE: u64 = 64 << 10;
/// Room for the most recipients of the largest kind. The library would parse a header of any length, again and again.
const LONGEST_HEADER: u64 = 32 << 10;
const LAST_HEADER_LINE: &[u8] = b"\n--- ";

/// A user's private keys. It has no `Debug`.
pub struct Identities(Vec<Box<dyn age::Identity + Send + Sync>>);

impl Identities {
    /// From the text that `age-keygen` writes.
    pub fn parse(text: &str) -> Result<Self> {
        let lines: Vec<_> = text.trim_start_matches('\u{feff}').split(['\r', '\n']).map(str::trim).collect();
        let file = IdentityFile::from_buffer(lines.join("\n").as_bytes()).ok();
        let identities = file.and_then(|file| file.into_identities().ok()).unwrap_or_default();
        ensure!(
            !identities.is_empty(),
            "it is not an age identity file, whose lines are comments or begin with AGE-SECRET-KEY-. Take off any \
             passphrase first, with `age --decrypt`"
        );
        Ok(Self(identities))
    }
}

/// What a writer has produced and nobody has taken yet.
#[derive(Clone, Default)]
struct Spool(Arc<Mutex<Vec<u8>>>);

impl Spool {
    fn take(&self) -> Vec<u8> {
        std::mem::take(&mut self.0.lock())
    }
}

impl Write for Spool {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn seal<S: Stream<Item = Result<Vec<u8>>>>(
    recipients: &[String],
    plain: S,
) -> Result<impl Stream<Item = Result<Vec<u8>>> + use<S>> {
    let spool = Spool::default();
    let mut writer = Some(encryptor(recipients)?.wrap_output(spool.clone())?);
    let end = stream::iter([None]);
    Ok(plain.map(Some).chain(end).map(move |chunk| {
        match (chunk, &mut writer) {
            (Some(chunk), Some(writer)) => writer.write_all(&chunk?)?,
            _ => drop(writer.take().map(|writer| writer.finish()).transpose()?),
        }
        Ok(spool.take())
    }))
}

pub fn seal_whole(recipients: &[String], plain: &[u8]) -> Result<Vec<u8>> {
    let mut writer = encryptor(recipients)?.wrap_output(Vec::new())?;
    writer.write_all(plain)?;
    Ok(writer.finish()?)
}

/// A fault in the content is a [`Refusal`], and one of `sealed` itself is not.
pub async fn open<S: Stream<Item = Result<Vec<u8>>> + Send + Unpin>(
    identities: &Identities,
    sealed: S,
) -> Result<impl Stream<Item = Result<Vec<u8>>> + Send + use<S>> {
    let mut sealed = sealed.map_err(io::Error::other).into_async_read();
    let start = read_up_to(&mut sealed, LONGEST_HEADER).await?;
    ensure!(start.windows(LAST_HEADER_LINE.len()).any(|bytes| bytes == LAST_HEADER_LINE), damaged());
    let decryptor = Decryptor::new_async_buffered(Cursor::new(start).chain(sealed)).await.map_err(explain)?;
    let plain = decryptor.decrypt_async(identities.0.iter().map(|it| &**it as &dyn age::Identity)).map_err(explain)?;
    Ok(stream::try_unfold(plain, async |mut plain| {
        let piece = read_up_to(&mut plain, PIECE).await?;
        Ok((!piece.is_empty()).then_some((piece, plain)))
    }))
}

async fn read_up_to(reader: &mut (impl AsyncRead + Unpin), limit: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    reader.take(limit).read_to_end(&mut bytes).await.map_err(|error| explain(DecryptError::Io(error)))?;
    Ok(bytes)
}

fn explain(error: DecryptError) -> anyhow::Error {
    match error {
        DecryptError::Io(error) if error.kind() == io::ErrorKind::Other => anyhow!("{error}"),
        DecryptError::NoMatchingKeys => Refusal::new("it is not encrypted to this identity").into(),
        _ => damaged().into(),
    }
}

fn damaged() -> Refusal {
    Refusal::new("it has been cut short or altered since it was encrypted")
}

#[cfg(test)]
pub mod tests {
    use age::secrecy::ExposeSecret;
    use futures::executor::block_on;

    use super::*;

    /// An identity file's text, and its recipient.
    pub fn key_pair() -> (String, Vec<String>) {
        let identity = age::pq::Identity::generate();
        (format!("# a comment\n{}\n", identity.to_string().expose_secret()), vec![identity.to_public().to_string()])
    }

    fn opened(identity: &str, chunks: Vec<Result<Vec<u8>>>) -> Result<Vec<u8>> {
        block_on(async { open(&Identities::parse(identity)?, stream::iter(chunks)).await?.try_concat().await })
    }

    fn refusal(identity: &str, sealed: &[u8]) -> String {
        opened(identity, vec![Ok(sealed.to_vec())]).unwrap_err().downcast::<Refusal>().unwrap().to_string()
    }

    #[test]
    fn a_stream_opens_only_whole_and_only_to_its_identity() {
        let (identity, recipients) = key_pair();
        let plain = vec![7; 70_000];
        let chunks = stream::iter(plain.chunks(9_000).map(|chunk| Ok(chunk.to_vec())));
        let sealed = block_on(seal(&recipients, chunks).unwrap().try_concat()).unwrap();
        assert_eq!(opened(&identity, sealed.chunks(999).map(|chunk| Ok(chunk.to_vec())).collect()).unwrap(), plain);

        assert_eq!(refusal(&key_pair().0, &sealed), "it is not encrypted to this identity");
        let mut altered = sealed.clone();
        altered[sealed.len() / 2] ^= 1;
        let endless_header = [b"age-encryption.org/v1\n".as_slice(), &b"-> a\n\n".repeat(100_000)].concat();
        for damaged in [&altered[..], &sealed[..sealed.len() - 1], &sealed[..100], &[], &endless_header] {
            assert_eq!(refusal(&identity, damaged), "it has been cut short or altered since it was encrypted");
        }
    }

    #[test]
    fn a_store_that_fails_midway_is_not_taken_for_damage() {
        let (identity, recipients) = key_pair();
        let sealed = seal_whole(&recipients, &[7; 70_000]).unwrap();
        let error = opened(&identity, vec![Ok(sealed[..50_000].to_vec()), Err(anyhow!("no answer"))]).unwrap_err();
        assert!(!error.is::<Refusal>() && error.to_string() == "no answer", "{error}");
    }

    #[test]
    fn an_identity_is_read_however_it_was_saved_and_is_never_quoted() {
        let (identity, recipients) = key_pair();
        let saved = format!("\u{feff}{}", identity.replace('\n', " \r\n\r\n"));
        assert_eq!(opened(&saved, vec![seal_whole(&recipients, b"a")]).unwrap(), b"a");
        for wrong in [&identity[..identity.len() - 2], &recipients[0], ""] {
            let error = Identities::parse(wrong).err().unwrap().to_string();
            assert!(error.starts_with("it is not an age identity file") && !error.contains("PQ"), "{error}");
        }
    }
}
