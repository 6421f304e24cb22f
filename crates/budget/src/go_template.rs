//! Go templates, with a meter built into each loop and each call of another template.

mod functions;
mod meter;
#[cfg(test)]
mod tests;

use std::fmt;

use gotmpl::{MissingKey, Template, TemplateError, Value};

use crate::{Budget, Exceeded};

const NAME: &str = "content";
/// The parser recurses for each `else if`, and has no limit of its own.
const MOST_CHAINED: usize = 200;
const STEPS_PER_ACTION: usize = 4;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Exceeded(#[from] Exceeded),
    #[error("it has more than {MOST_CHAINED} uses of else if and else with")]
    TooManyBranches,
    /// Its message may quote the source.
    #[error(transparent)]
    Template(#[from] TemplateError),
}

/// The source's own bytes are the caller's to charge.
pub fn expand(budget: &Budget, source: &str, data: &Value, missing_key: MissingKey) -> Result<String, Error> {
    expand_with(blank(), budget, source, data, missing_key)
}

/// A template to which a caller adds functions that charge for themselves.
pub fn blank() -> Template {
    Template::new(NAME)
}

pub fn expand_with(
    blank: Template,
    budget: &Budget,
    source: &str,
    data: &Value,
    missing_key: MissingKey,
) -> Result<String, Error> {
    let actions = || source.split("{{").skip(1);
    budget.spend_steps(actions().count() * STEPS_PER_ACTION)?;
    if actions().filter(|action| is_chained(action)).count() > MOST_CHAINED {
        return Err(Error::TooManyBranches);
    }
    let template = functions::bounded(blank, budget).missing_key(missing_key).parse(source)?;
    if template.lookup(NAME).is_none() {
        // It is only white space, comments and definitions.
        return Ok(template.execute_to_string(data)?);
    }
    let mut output = Output { text: String::new(), budget };
    let outcome = meter::install(template, budget).execute_template_fmt(&mut output, NAME, data);
    budget.check()?;
    outcome?;
    Ok(output.text)
}

fn is_chained(action: &str) -> bool {
    let rest = action.trim_start_matches('-').trim_start().strip_prefix("else");
    rest.is_some_and(|rest| rest.trim_start().starts_with(char::is_alphabetic))
}

struct Output<'a> {
    text: String,
    budget: &'a Budget,
}

impl fmt::Write for Output<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.budget.spend_bytes(text.len()).map_err(|_| fmt::Error)?;
        self.text.push_str(text);
        Ok(())
    }
}
