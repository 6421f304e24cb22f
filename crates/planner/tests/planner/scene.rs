//! A short notation for snapshots.
//!
//! `"want 3, surge 0; a leader, b old, c down marked"` gives settings, then machines, oldest first. Unless its words
//! say otherwise, a machine is healthy and up to date, and its Node and etcd member have its name.

use capstan_api::control_plane::{ControlPlaneSpec, MaintenanceWindow};
use capstan_api::family::{ControlPlane, Family};
use capstan_api::joins::Turn;
use capstan_planner::*;
use jiff::{SignedDuration, Timestamp};

pub struct Scene {
    pub desired: Desired,
    pub seen: Observed,
}

/// Noon on a Friday.
pub fn now() -> Timestamp {
    "2027-01-01T12:00:00Z".parse().unwrap()
}

pub fn minutes(from_now: i64) -> Timestamp {
    now() + SignedDuration::from_mins(from_now)
}

pub fn default_desired() -> Desired {
    desired_of(Family::Capstan)
}

fn desired_of(family: Family) -> Desired {
    let spec = ControlPlaneSpec { version: "v1.34.3".into(), ..Default::default() };
    Desired::new(&ControlPlane::of(family, Default::default(), spec)).unwrap()
}

#[track_caller]
pub fn check(scene: &str, expected: &str) {
    let mut parsed = Scene::parse(scene);
    assert_eq!(parsed.plan().to_string(), expected, "in: {scene}");
    parsed.seen.machines.reverse();
    assert_eq!(parsed.plan().to_string(), expected, "with the machines listed in reverse, in: {scene}");
}

impl Scene {
    pub fn plan(&self) -> Step {
        plan(&self.desired, &self.seen, now())
    }

    pub fn parse(text: &str) -> Self {
        let (settings, machines) = text.split_once(';').unwrap();
        let seen = Observed {
            initialized: true,
            marked_initialized: true,
            infrastructure_provisioned: true,
            has_endpoint: true,
            ..Observed::default()
        };
        let mut scene = Self { desired: default_desired(), seen };
        let (mut inside, mut etcd) = (Inside { has_kubeadm_config: true, ..Inside::default() }, Etcd::default());
        for (id, words) in (1..).zip(machines.split(',').filter(|words| !words.trim().is_empty())) {
            scene.add(id, words, &mut inside, &mut etcd);
        }
        scene.seen.workload = Workload::Reachable(Inside { etcd: Some(etcd), ..inside });
        settings.split(',').for_each(|setting| scene.set(setting));
        scene
    }

    fn set(&mut self, setting: &str) {
        let (desired, seen) = (&mut self.desired, &mut self.seen);
        let window =
            |schedule: &str| MaintenanceWindow { schedule: schedule.into(), duration_seconds: 3600, time_zone: None };
        match setting.split_whitespace().collect::<Vec<_>>()[..] {
            ["upstreams", "kind"] => *desired = desired_of(Family::Kubeadm),
            ["want", replicas] => desired.replicas = replicas.parse().unwrap(),
            ["surge", surge] => desired.max_surge = surge.parse().unwrap(),
            ["unstaged"] => desired.stages = false,
            ["external", "etcd"] => desired.stacked_etcd = false,
            ["rollout", "after", at] => desired.rollout_after = Some(minutes(at.parse().unwrap())),
            ["renew", "days", days] => {
                desired.renew_before = Some(SignedDuration::from_hours(24) * days.parse::<i32>().unwrap())
            }
            ["window", "open"] => desired.window = Some(window("30 11 * * *")),
            ["window", "closed"] => desired.window = Some(window("0 2 * * SUN")),
            ["max", "retry", limit] => desired.max_retry = Some(limit.parse().unwrap()),
            ["retry", "period", mins] => desired.retry_period = SignedDuration::from_mins(mins.parse().unwrap()),
            ["domains", ref domains @ ..] => seen.failure_domains = domains.iter().map(|it| it.to_string()).collect(),
            ["new"] => (seen.initialized, seen.marked_initialized) = (false, false),
            ["unmarked"] => seen.marked_initialized = false,
            ["deleting"] => seen.deleting = true,
            ["workers", count] => seen.workers = count.parse().unwrap(),
            ["no", "snapshot"] => seen.upgrade_snapshot = UpgradeSnapshot::Untried,
            ["snapshot", "failed"] => seen.upgrade_snapshot = UpgradeSnapshot::Failed,
            ["snapshot", "owed"] => seen.snapshot_owed = true,
            ["failed", domain, mins] => drop(seen.failed_domains.insert(domain.into(), minutes(mins.parse().unwrap()))),
            ["recovering"] => seen.awaits_restore = true,
            ["restoring"] => seen.restoring = true,
            ["defragmenting", member] => seen.defragmenting = Some(member.into()),
            ["no", "defragment"] => desired.defragment = Some(false),
            ["defragment"] => desired.defragment = Some(true),
            ["rolling"] => seen.rollout_started = true,
            ["remediating", machine] => seen.remediation = Some(record(machine, 0)),
            ["no", "infrastructure"] => seen.infrastructure_provisioned = false,
            ["no", "endpoint"] => seen.has_endpoint = false,
            ["no", "secrets"] => seen.certificates_problem = Some("Secret ca is missing".into()),
            ["no", "name"] => seen.naming_problem = Some("it loops".into()),
            ["made", "again"] => seen.cluster_created = minutes(-1),
            ["topology", version] => seen.pending_version = Some(version.into()),
            ["unreachable"] => seen.workload = Workload::Unreachable { last_seen: None },
            ["unreachable", mins] => {
                seen.workload = Workload::Unreachable { last_seen: Some(minutes(-mins.parse::<i64>().unwrap())) }
            }
            ["no", "etcd"] => {
                if let Workload::Reachable(inside) = &mut seen.workload {
                    inside.etcd = None;
                }
            }
            _ => panic!("unknown setting {setting:?}"),
        }
    }

    fn add(&mut self, id: u64, words: &str, inside: &mut Inside, etcd: &mut Etcd) {
        let mut words = words.split_whitespace();
        let name = words.next().unwrap().to_owned();
        let mut machine = Machine {
            name: name.clone(),
            created: minutes(id as i64 - 1000),
            version: "v1.34.3".into(),
            node: Some(name.clone()),
            has_node_ref: true,
            expects_taint: true,
            ready: Some(true),
            available: true,
            has_hook: true,
            ..Machine::default()
        };
        let mut node = Node::healthy();
        let mut member = Member { id, name: name.clone(), ..Member::default() };
        let (mut has_machine, mut has_member, mut answers) = (true, true, true);
        let deletion = |drained| Deletion { since: minutes(id as i64 - 20), drained, ..Deletion::default() };
        let mut etcd_version = "3.6.5";
        for word in words {
            match word.split_once('=').unwrap_or((word, "")) {
                ("leader", _) => etcd.leader = id,
                ("in", domain) => machine.failure_domain = Some(domain.into()),
                ("young", _) => machine.created = minutes(-1),
                ("old", _) => {
                    machine.version = "v1.33.4".into();
                    machine.drift = vec![some_drift()];
                }
                ("version", version) => machine.version = version.into(),
                ("kubelet", version) => machine.kubelet_version = Some(version.into()),
                ("expires-in-days", days) => {
                    machine.certificates_expire = Some(minutes(days.parse::<i64>().unwrap() * 1440))
                }
                ("read-life-days", days) => {
                    machine.live_certificate_life = Some(SignedDuration::from_hours(24 * days.parse::<i64>().unwrap()))
                }
                ("age", mins) => machine.created = minutes(-mins.parse::<i64>().unwrap()),
                ("no-instance", _) => machine.lacks_instance = true,
                ("problem", problem) => machine.boot_problem = Some(problem.into()),
                ("member-removed", _) => machine.member_removed = true,
                ("first", _) => machine.first_machine_of = Some("request".into()),
                ("etcd", version) => etcd_version = version,
                ("booting", _) => {
                    (machine.node, has_member, machine.ready, machine.available) = (None, false, Some(false), false)
                }
                ("arriving" | "staged", _) => {
                    machine = Machine { node: None, ready: Some(false), available: false, ..machine };
                    machine.created = minutes(-1);
                    machine.has_instance = true;
                    machine.honours_staging = true;
                    machine.is_staged = word == "staged";
                    machine.turn = if machine.is_staged { Turn::Waiting } else { Turn::Admitted(machine.created) };
                    has_member = false;
                }
                ("admitted", mins) => machine.turn = Turn::Admitted(minutes(-mins.parse::<i64>().unwrap())),
                ("was-staged", _) => {
                    machine.is_staged = true;
                    machine.turn = Turn::Waiting;
                    machine.created = minutes(-1);
                }
                ("no-host-yet", _) => machine.has_instance = false,
                ("old-bootstrap", _) => machine.honours_staging = false,
                ("unseen-by-core", _) => machine.has_node_ref = false,
                ("no-node", _) => machine.node = None,
                ("no-node-ref", _) => {
                    machine.node = None;
                    inside.nodes.insert(name.clone(), Node::healthy());
                }
                ("infrastructure-unready", _) => machine.infrastructure_failed = true,
                ("no-member", _) => has_member = false,
                ("no-machine", _) => has_machine = false,
                ("no-taint", _) => node.has_taint = false,
                ("learner", _) => (member.learner, answers) = (true, false),
                ("nameless", _) => member.name.clear(),
                ("alarm", _) => member.alarms.push("NOSPACE".into()),
                ("corrupt", _) => member.alarms.push("CORRUPT".into()),
                ("mib", sizes) => {
                    let (used, file) = sizes.split_once('/').unwrap();
                    let [used, file] = [used, file].map(|size| size.parse::<i64>().unwrap() << 20);
                    etcd.sizes.insert(name.clone(), Size { file, used, quota: None });
                }
                ("silent", _) => answers = false,
                ("down", _) => (answers, node.unreachable, machine.infrastructure_failed) = (false, true, true),
                ("etcd-stopped", _) => (answers, node.etcd) = (false, Pod::Missing),
                ("crashing", _) => node.scheduler = Pod::Failed("CrashLoopBackOff".into()),
                ("marked", _) => (machine.health_check, machine.awaits_remediation) = (Some(false), true),
                ("recovered", _) => (machine.health_check, machine.awaits_remediation) = (Some(true), true),
                ("please-delete", _) => machine.delete_requested = true,
                ("please-remediate", _) => machine.remediate_requested = true,
                ("retry", count) => machine.remediation_for = Some(record("x", count.parse().unwrap())),
                ("long-ago", _) => machine.remediation_for.as_mut().unwrap().timestamp = minutes(-61),
                ("draining", _) => machine.deletion = Some(deletion(false)),
                ("drained", _) => machine.deletion = Some(deletion(true)),
                ("destroyed", _) => machine.deletion.as_mut().unwrap().destroyed = true,
                ("stuck", mins) => machine.infrastructure_deleted = Some(minutes(-mins.parse::<i64>().unwrap())),
                ("hook", hook) => machine.deletion.as_mut().unwrap().other_hooks.push(hook.into()),
                ("released", _) => (machine.deletion, machine.has_hook) = (Some(deletion(true)), false),
                ("unowned", _) => machine.controller = Controller::Nobody { has_our_config: true },
                ("other-config", _) => machine.controller = Controller::Nobody { has_our_config: false },
                ("owner", owner) => machine.controller = Controller::Other(owner.into()),
                _ => panic!("unknown word {word:?}"),
            }
        }
        if machine.node.is_some() {
            inside.nodes.insert(name.clone(), node);
        }
        etcd.versions.insert(name.clone(), etcd_version.into());
        etcd.answering.extend((has_member && answers).then_some(name));
        etcd.members.extend(has_member.then_some(member));
        self.seen.machines.extend(has_machine.then_some(machine));
    }
}

pub fn some_drift() -> Drift {
    Drift::Config { path: "spec.version".into(), old: 1.into(), new: 2.into() }
}

/// A remediation five minutes ago.
fn record(machine: &str, retry_count: u32) -> Remediation {
    Remediation { machine: machine.into(), timestamp: minutes(-5), retry_count }
}
