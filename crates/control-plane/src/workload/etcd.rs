//! Stacked etcd, reached at each member's pod.

mod channel;
mod maintenance;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use capstan_client::tls::{Identity, Pem, client_config};
use capstan_pki::{Authority, KeyAlgorithm, KeyPair};
use etcd_client::{AlarmAction, AlarmType, StatusResponse};
use futures::future::join_all;
use jiff::{SignedDuration, Timestamp};
use rustls::ClientConfig;
use rustls::client::Resumption;

use super::tunnel::{Forward, Route, Target};
use super::within;
use capstan_planner as plan;

const CLIENT_PORT: u16 = 2379;
/// A member that takes longer than this counts as down, which can only make the planner wait.
const READ_DEADLINE: Duration = Duration::from_secs(5);
/// A connection from an earlier pass may lead through an API server that has gone since.
const REUSE_DEADLINE: Duration = Duration::from_secs(1);
const CHANGE_DEADLINE: Duration = Duration::from_secs(15);
const CREDENTIAL_LIFETIME: SignedDuration = SignedDuration::from_hours(48);

/// A client certificate for one cluster's etcd. It never leaves this process.
#[derive(Clone)]
pub struct Credential {
    ca: String,
    issued: Timestamp,
    tls: Arc<ClientConfig>,
}

impl Credential {
    pub fn issue(ca: &KeyPair, now: Timestamp) -> Result<Self> {
        // The name that Cluster API's own control plane uses, for clusters that grant etcd roles by it.
        let name = "cluster-api.x-k8s.io";
        let issued =
            Authority::load(ca, now)?.issue_client(name, &[], KeyAlgorithm::EcdsaP256, CREDENTIAL_LIFETIME, now)?;
        let identity =
            Identity { chain: Pem::new("the client certificate", &issued.cert), key: Pem::new("its key", &issued.key) };
        let mut tls = client_config(Some(Pem::new("etcd's CA", &ca.cert)), Some(identity))?;
        tls.resumption = Resumption::disabled();
        tls.alpn_protocols = vec![b"h2".to_vec()];
        Ok(Self { ca: ca.cert.clone(), issued: now, tls: Arc::new(tls) })
    }

    pub fn is_current(&self, ca: &KeyPair, now: Timestamp) -> bool {
        self.ca == ca.cert && now.duration_since(self.issued) < CREDENTIAL_LIFETIME / 2
    }
}

/// A way to the members. Its copies share their connections, which close with the last of them.
#[derive(Clone)]
pub struct Session {
    route: Route,
    credential: Credential,
    connections: Connections,
}

/// By Node name.
pub type Connections = BTreeMap<String, Connection>;

#[derive(Clone)]
pub struct Connection {
    /// Boxed, since it is large, and maps and futures set room aside for many.
    etcd: Box<etcd_client::Client>,
    _forward: Arc<Forward>,
}

impl Session {
    pub fn new(route: Route, credential: Credential, connections: Connections) -> Self {
        Self { route, credential, connections }
    }

    pub fn connections(&self) -> Connections {
        self.connections.clone()
    }

    /// Reads the members' state, starting from those on `nodes`. `None` if no member can speak for a quorum.
    pub async fn read(&mut self, nodes: BTreeSet<String>) -> Option<plan::Etcd> {
        let mut statuses = self.statuses(&nodes).await;
        let members = self.members(statuses.keys()).await?;
        let named = members.iter().map(|member| &member.name).filter(|name| !name.is_empty());
        let unasked = named.filter(|name| !nodes.contains(*name)).cloned().collect();
        statuses.extend(self.statuses(&unasked).await);
        // A member that was just removed may go on answering for a moment.
        statuses.retain(|name, _| members.iter().any(|member| member.name == *name));
        self.connections.retain(|name, _| statuses.contains_key(name));
        let (_, leader) = statuses.values().map(|status| (status.raft_term(), status.leader())).max()?;
        let revision = statuses.values().filter_map(|status| Some(status.header()?.revision())).max().unwrap_or(0);
        let size = |status: &StatusResponse| plan::Size {
            file: status.db_size(),
            used: status.raft_used_db_size(),
            quota: Some(status.db_size_quota()).filter(|quota| *quota > 0),
        };
        let sizes = statuses.iter().map(|(name, status)| (name.clone(), size(status))).collect();
        let versions = statuses.iter().map(|(name, status)| (name.clone(), status.version().to_owned())).collect();
        Some(plan::Etcd { members, leader, answering: statuses.into_keys().collect(), revision, sizes, versions })
    }

    pub async fn move_leader(&self, from: &str, to: u64) -> Result<()> {
        let mut etcd = self.connection(from)?;
        within(CHANGE_DEADLINE, async { etcd.move_leader(to).await.map(drop).map_err(explain) }).await
    }

    /// False if etcd declines for now, as it does for a few seconds after a member joins.
    pub async fn remove_member(&self, via: &str, id: u64) -> Result<bool> {
        let mut etcd = self.connection(via)?;
        let removal = async {
            match etcd.member_remove(id).await {
                Err(etcd_client::Error::GRpcStatus(status)) if status.code() == tonic::Code::NotFound => Ok(true),
                Err(etcd_client::Error::GRpcStatus(status)) if status.message().contains("unhealthy cluster") => {
                    Ok(false)
                }
                outcome => outcome.map(|_| true).map_err(explain),
            }
        };
        within(CHANGE_DEADLINE, removal).await
    }

    fn connection(&self, node: &str) -> Result<etcd_client::Client> {
        let connection = self.connections.get(node).with_context(|| format!("etcd on {node} does not answer"))?;
        Ok((*connection.etcd).clone())
    }

    /// What each member reports, for those that answer and have a leader.
    async fn statuses(&mut self, nodes: &BTreeSet<String>) -> BTreeMap<String, StatusResponse> {
        let open: Vec<_> = nodes.iter().map(|node| (node, self.connections.remove(node))).collect();
        let this = &*self;
        let answers = open.into_iter().map(|(node, open)| async move {
            if let Some(mut open) = open
                && let Ok(Ok(status)) = tokio::time::timeout(REUSE_DEADLINE, open.etcd.status()).await
            {
                return (node, Ok((open, status)));
            }
            let ask = async {
                let mut connection = Box::pin(this.connect(node)).await?;
                let status = connection.etcd.status().await.map_err(explain)?;
                Ok((connection, status))
            };
            (node, within(READ_DEADLINE, ask).await)
        });
        let mut statuses = BTreeMap::new();
        for (node, answer) in join_all(answers).await {
            match answer {
                Ok((_, status)) if status.leader() == 0 => tracing::debug!(node, "the etcd member has no leader"),
                Ok((connection, status)) => {
                    self.connections.insert(node.clone(), connection);
                    statuses.insert(node.clone(), status);
                }
                Err(error) => tracing::debug!(node, "the etcd member does not answer: {error:#}"),
            }
        }
        statuses
    }

    async fn members(&self, nodes: impl Iterator<Item = &String>) -> Option<Vec<plan::Member>> {
        for node in nodes {
            match within(READ_DEADLINE, self.members_from(node)).await {
                Ok(members) => return Some(members),
                Err(error) => tracing::debug!(node, "cannot list etcd's members: {error:#}"),
            }
        }
        None
    }

    async fn members_from(&self, node: &str) -> Result<Vec<plan::Member>> {
        let mut etcd = self.connection(node)?;
        // The alarms go through the raft log, so the list that follows them holds every earlier change.
        let alarms = etcd.alarm(AlarmAction::Get, AlarmType::None, None).await.map_err(explain)?;
        let list = etcd.member_list().await.map_err(explain)?;
        let member = |member: &etcd_client::Member| plan::Member {
            id: member.id(),
            name: member.name().to_owned(),
            learner: member.is_learner(),
            alarms: (alarms.alarms().iter())
                .filter(|alarm| alarm.member_id() == member.id() && alarm.alarm() != AlarmType::None)
                .map(|alarm| alarm.alarm().as_str_name().to_owned())
                .collect(),
        };
        Ok(list.members().iter().map(member).collect())
    }

    async fn connect(&self, node: &str) -> Result<Connection> {
        let pod = format!("etcd-{node}");
        let target = Target { pod: &pod, port: CLIENT_PORT, server_name: "localhost", name_at_endpoint: &pod };
        let (stream, forward) = self.route.open(target, self.credential.tls.clone()).await?;
        let channel = channel::over(stream, &pod).await?;
        let etcd = etcd_client::Client::from_channel(channel, None).await?;
        Ok(Connection { etcd: Box::new(etcd), _forward: Arc::new(forward) })
    }
}

/// A gRPC status prints all its metadata, where only the message helps.
fn explain(error: etcd_client::Error) -> anyhow::Error {
    match error {
        etcd_client::Error::GRpcStatus(status) => anyhow!("{}", status.message()),
        other => other.into(),
    }
}
