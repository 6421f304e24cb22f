//! The built-in functions that make strings, bounded and charged for.

use gotmpl::{Template, TemplateError, Value};

use crate::Budget;

const NAMES: [&str; 7] = ["print", "printf", "println", "html", "js", "urlquery", "slice"];
const LONGEST_STRING: usize = 4096;
/// Each call parses a template of its own.
const STEPS_PER_CALL: usize = 10;

pub fn bounded(mut template: Template, budget: &Budget) -> Template {
    for name in NAMES {
        let budget = budget.clone();
        template = template.func(name, move |arguments| call(&budget, name, arguments));
    }
    template
}

/// The library offers its functions only through a template.
fn call(budget: &Budget, name: &str, arguments: &[Value]) -> gotmpl::Result<Value> {
    let too_long = || TemplateError::Exec(format!("{name} handles at most {LONGEST_STRING} bytes"));
    let mut length = 0;
    for argument in arguments {
        length += argument.to_string().len();
        if length > LONGEST_STRING {
            return Err(too_long());
        }
    }
    let references: Vec<_> = (0..arguments.len()).map(|index| format!("(index . {index})")).collect();
    let result = gotmpl::execute(&format!("{{{{{name} {}}}}}", references.join(" ")), &Value::List(arguments.into()))?;
    if result.len() > LONGEST_STRING {
        return Err(too_long());
    }
    let paid = budget.spend_steps(STEPS_PER_CALL * arguments.len().max(1)).and(budget.spend_bytes(result.len()));
    paid.map_err(|exceeded| TemplateError::Exec(exceeded.to_string()))?;
    Ok(Value::String(result.into()))
}
