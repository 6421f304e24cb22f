use anyhow::Result;
use capstan_archive::Archive;

use super::requests::Requests;
use crate::etcd::Archives;
use crate::subject::Subject;
use crate::trust::Authorities;

/// What every stage of a restore is given.
#[derive(Clone, Copy)]
pub struct Means<'a> {
    pub requests: &'a Requests,
    pub archives: &'a Archives,
    pub authorities: &'a Authorities,
}

impl Means<'_> {
    pub async fn archive(self, subject: &Subject<'_>) -> Result<Archive> {
        self.archives.open(subject, self.authorities).await
    }
}
