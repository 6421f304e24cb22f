//! Who is behind a cluster's endpoint. Every backend lists its control-plane instances, and this decides.

use std::collections::BTreeSet;

/// A control-plane instance, as a backend sees it.
pub struct Candidate<Id> {
    /// What the load balancer knows it by.
    pub id: Id,
    pub machine: String,
    pub is_member: bool,
    /// The load balancer would take it as a member now.
    pub can_join: bool,
    /// It can take the traffic of one that leaves.
    pub is_ready: bool,
}

pub struct Membership<Id> {
    /// All of the candidates that are to be members.
    pub members: BTreeSet<Id>,
    /// The leaving machines among them.
    pub lingering: BTreeSet<String>,
}

/// A machine that leaves stays a member until one that does not is ready.
///
/// Until then it is even put back, as after the load balancer has lost its members: it may be the only one that serves.
pub fn plan<Id: Ord>(candidates: Vec<Candidate<Id>>, leaving: &BTreeSet<String>) -> Membership<Id> {
    let has_successor = candidates.iter().any(|it| it.is_ready && !leaving.contains(&it.machine));
    let mut membership = Membership { members: BTreeSet::new(), lingering: BTreeSet::new() };
    for candidate in candidates.into_iter().filter(|it| it.is_member || it.can_join) {
        if leaving.contains(&candidate.machine) {
            if has_successor {
                continue;
            }
            membership.lingering.insert(candidate.machine);
        }
        membership.members.insert(candidate.id);
    }
    membership
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each candidate is a name and words. `old` is leaving. Gives the members, then those that linger.
    fn planned(text: &str) -> String {
        let candidate = |words: &str| {
            let name = words.split(' ').next().unwrap().to_owned();
            Candidate {
                id: name.clone(),
                machine: name,
                is_member: words.contains("member"),
                can_join: !words.contains("off"),
                is_ready: words.contains("ready"),
            }
        };
        let Membership { members, lingering } = plan(text.split(", ").map(candidate).collect(), &["old".into()].into());
        format!("{}; {}", Vec::from_iter(members).join(" "), Vec::from_iter(lingering).join(" "))
    }

    #[test]
    fn a_member_leaves_only_when_another_is_ready() {
        assert_eq!(planned("old member ready, new"), "new old; old");
        assert_eq!(planned("old member ready, new member"), "new old; old");
        assert_eq!(planned("old member ready, new member ready"), "new; ");
        assert_eq!(planned("old, new member ready"), "new; ");
    }

    #[test]
    fn with_no_successor_at_all_it_stays_and_is_not_called_drained() {
        assert_eq!(planned("old member ready"), "old; old");
        assert_eq!(planned("old"), "old; old");
    }

    #[test]
    fn one_that_cannot_join_is_neither_added_nor_removed_for_that() {
        assert_eq!(planned("old off, a off, b member off"), "b; ");
    }
}
