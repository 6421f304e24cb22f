//! `capstan convert`: changes the names of kinds where they are written, and no other byte.

mod documents;
mod in_place;
mod leftovers;
mod rules;
mod templates;

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use self::rules::{OURS, THEIRS};
use crate::manifest::{Manifest, Source};
use crate::output;
use crate::pattern::{self, Pattern};

static SOPS: Pattern = Pattern::new(|| pattern::compile(r#"\bmac["']?\s*:\s*["']?ENC\["#));
static ENCRYPTED_KIND: Pattern = Pattern::new(|| pattern::compile(r#"\bkind["']?\s*:\s*["']?ENC\["#));

#[derive(clap::Args)]
pub struct Arguments {
    /// A file, a folder, or - for standard input: YAML or JSON, or a Helm or Terraform template of either
    path: PathBuf,
    /// Rewrite the files, and print their names. Without this, a file's result goes to standard output
    #[arg(long, short)]
    in_place: bool,
}

pub fn run(Arguments { path, in_place }: &Arguments) -> Result<()> {
    if *in_place {
        ensure!(path != Path::new("-"), "standard input cannot be converted in place");
        return in_place::convert(path);
    }
    ensure!(!path.is_dir(), "{} is a folder; to rewrite the files in it, add --in-place", path.display());
    let source = Source::read(path)?;
    let conversion = Conversion::of(&source, path)?;
    conversion.warn(&source);
    if conversion.edits.is_empty() {
        output::warn(format_args!("{}: there is no Kubeadm kind to convert", source.name));
    }
    output::print(conversion.apply(&source))
}

/// What is to become of one file. Each position is an offset into its text.
#[derive(Default)]
struct Conversion {
    /// Where a [`THEIRS`] starts that is to change.
    edits: BTreeSet<usize>,
    remarks: BTreeSet<(usize, String)>,
    /// Text for people, which may name a kind and mean nothing by it.
    prose: Vec<Range<usize>>,
    /// The parser's, each with its place.
    warnings: Vec<String>,
}

impl Conversion {
    fn of(source: &Source, path: &Path) -> Result<Self> {
        let mut conversion = Self::default();
        if path.extension().is_some_and(|extension| extension == "tf") {
            templates::convert(&source.text, &mut conversion);
        } else {
            match Manifest::of(source) {
                Ok(manifest) => documents::convert(manifest, &mut conversion),
                Err(_) if templates::is_template(&source.text) => templates::convert(&source.text, &mut conversion),
                Err(error) => return Err(error),
            }
        }
        let may_change = !conversion.edits.is_empty() || ENCRYPTED_KIND.is_match(&source.text);
        ensure!(
            !(may_change && SOPS.is_match(&source.text)),
            "{} is encrypted with SOPS, and an edit would break its signature; decrypt it, convert it, and encrypt it \
             again",
            source.name
        );
        leftovers::report(&source.text, &mut conversion);
        Ok(conversion)
    }

    fn warn(&self, source: &Source) {
        self.warnings.iter().for_each(output::warn);
        for (offset, remark) in &self.remarks {
            output::warn(format_args!("{}: {remark}", source.place(*offset)));
        }
    }

    fn apply(&self, source: &Source) -> Vec<u8> {
        // The two words have one length, so no edit moves another.
        let mut text = source.text.clone();
        for offset in &self.edits {
            text.replace_range(*offset..offset + THEIRS.len(), OURS);
        }
        source.encode(&text)
    }
}
