//! Spread placement groups. A project may have only fifty, so none is kept empty.

use serde::Deserialize;
use serde_json::json;

use super::client::Resource;
use super::{Hetzner, Id};
use crate::Result;

const GROUP: &str = "capstan.cluster.x-k8s.io/placement-group";
const GROUP_SIZE: usize = 10;

#[derive(Deserialize)]
struct Group {
    id: Id,
    name: String,
    servers: Vec<Id>,
}

impl Resource for Group {
    const NAME: &str = "placement_group";
}

impl Hetzner {
    /// A group of this name that has room. The caller holds the placement turn.
    pub(super) async fn placement_group(&self, name: &str) -> Result<Id> {
        let groups = self.client.labelled::<Group>(&self.owner.selector(&[(GROUP, name)])).await?;
        if let Some(group) = groups.iter().find(|group| group.servers.len() < GROUP_SIZE) {
            return Ok(group.id);
        }
        // No cluster ID has a dot, so two clusters' names cannot meet.
        let mut names = (1..=groups.len() + 1).map(|number| format!("{}.{name}.{number}", self.owner.name()));
        let free = names.find(|name| groups.iter().all(|group| group.name != *name));
        let body = json!({"name": free, "type": "spread", "labels": self.owner.labels(&[(GROUP, name)])});
        Ok(self.client.create::<Group>(&body).await?.id)
    }

    pub(super) async fn delete_empty_groups(&self) -> Result<()> {
        let empty = async || {
            let groups = self.client.labelled::<Group>(&self.owner.selector(&[])).await?;
            Ok(groups.into_iter().filter(|group| group.servers.is_empty()).collect::<Vec<_>>())
        };
        // Most deletions empty no group, and need not queue behind creations.
        if empty().await?.is_empty() {
            return Ok(());
        }
        let _turn = self.placement_turn.lock().await;
        for group in empty().await? {
            self.client.delete::<Group>(group.id).await?;
        }
        Ok(())
    }
}
