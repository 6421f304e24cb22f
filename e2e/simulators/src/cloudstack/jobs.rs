//! Asynchronous calls: each answers at once, and does its work when its job falls due.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde_json::{Value, json};

use super::request::{Outcome, Parameters};
use super::state::{State, Table, shown, uuid};

/// Quick work is done by the time that anyone can ask, and slow work takes a client's second look.
pub const QUICK: Duration = Duration::ZERO;
pub const SLOW: Duration = Duration::from_millis(150);

type Work = Box<dyn FnOnce(&mut State) -> Outcome + Send>;

pub struct Job {
    id: String,
    command: String,
    /// The record that it makes or works on.
    subject: Option<String>,
    created: Timestamp,
    due: Instant,
    work: Option<Work>,
    outcome: Option<Outcome>,
}

pub fn success() -> Outcome {
    Ok(json!({"success": true}))
}

impl Job {
    fn starts_a_vm(&self) -> bool {
        ["deployVirtualMachine", "startVirtualMachine"].contains(&self.command.as_str())
    }
}

impl State {
    /// Returns the call's answer.
    pub fn enqueue(
        &mut self,
        parameters: &Parameters,
        delay: Duration,
        work: impl FnOnce(&mut State) -> Outcome + Send + 'static,
    ) -> Outcome {
        let (id, command, due) = (uuid(), parameters.command().to_owned(), Instant::now() + delay);
        let subject = parameters.get("id").map(str::to_owned);
        let answer = json!({"jobid": id});
        self.jobs.push(Job {
            id,
            command,
            subject,
            created: Timestamp::now(),
            due,
            work: Some(Box::new(work)),
            outcome: None,
        });
        Ok(answer)
    }

    /// For a record that exists from the call on. `finish` completes it, and the job's result shows it under `key`.
    pub fn enqueue_creation(
        &mut self,
        parameters: &Parameters,
        delay: Duration,
        (table, key, id): (Table, &'static str, String),
        finish: impl FnOnce(&mut State, &str) -> Outcome<()> + Send + 'static,
    ) -> Outcome {
        let made = id.clone();
        let mut answer = self.enqueue(parameters, delay, move |state| {
            state.existing(table, &made)?;
            finish(state, &made).and_then(|()| state.wrapped(table, &made, key))
        })?;
        answer["id"] = json!(id);
        self.jobs.last_mut().into_iter().for_each(|job| job.subject = Some(id.clone()));
        Ok(answer)
    }

    /// Runs the jobs that are due, in order. The user's own never wait.
    pub fn advance(&mut self, only: Option<&str>) {
        let (now, held) = (Instant::now(), self.host.calls().starts_are_held());
        for index in 0..self.jobs.len() {
            let job = &mut self.jobs[index];
            let is_due = only.map_or(job.due <= now && !(held && job.starts_a_vm()), |id| job.id == id);
            if let Some(work) = job.work.take_if(|_| is_due) {
                self.jobs[index].outcome = Some(work(self));
            }
        }
    }

    pub fn pending_job(&self, subject: &str) -> Option<&str> {
        let job = self.jobs.iter().find(|job| job.work.is_some() && job.subject.as_deref() == Some(subject));
        job.map(|job| job.id.as_str())
    }

    pub fn job_outcome(&self, id: &str) -> Option<Outcome> {
        self.jobs.iter().find(|job| job.id == id)?.outcome.clone()
    }

    /// A job that failed is still a call that succeeded.
    pub fn query_job(&self, parameters: &Parameters) -> Outcome {
        let id = parameters.required("jobid")?;
        let job = self.jobs.iter().find(|job| job.id == id).ok_or_else(|| parameters.bad_value("jobid", id))?;
        let (status, code, result) = match &job.outcome {
            None => (0, 0, Value::Null),
            Some(Ok(result)) => (1, 0, result.clone()),
            Some(Err(failure)) => (2, 530, json!({"errorcode": failure.code, "errortext": failure.text})),
        };
        Ok(shown(&json!({
            "jobid": id,
            "cmd": job.command,
            "created": job.created.strftime("%Y-%m-%dT%H:%M:%S+0000").to_string(),
            "jobinstanceid": job.subject,
            "jobstatus": status,
            "jobprocstatus": 0,
            "jobresultcode": code,
            "jobresulttype": job.outcome.as_ref().map(|_| "object"),
            "jobresult": result,
        })))
    }
}
