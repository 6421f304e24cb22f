//! A label selector, as `kubectl -l` takes it.

use anyhow::{Context, Result, ensure};
use capstan_api::meta::{is_label_value, is_qualified_name};
use kube::core::{Expression, Selector};

pub fn parse(text: &str) -> Result<Selector> {
    let mut is_in_set = false;
    let ends_term = |letter| {
        is_in_set = letter == '(' || is_in_set && letter != ')';
        letter == ',' && !is_in_set
    };
    text.trim().split_terminator(ends_term).map(|term| expression(term.trim())).collect()
}

fn expression(term: &str) -> Result<Expression> {
    if let Some(name) = term.strip_prefix('!') {
        return Ok(Expression::DoesNotExist(key(name)?));
    }
    if let Some((head, set)) = term.split_once('(') {
        let set = set.strip_suffix(')').context("a bracket is not closed")?;
        let values = set.split(',').map(value).collect::<Result<_>>()?;
        return match head.split_whitespace().collect::<Vec<_>>()[..] {
            [name, "in"] => Ok(Expression::In(key(name)?, values)),
            [name, "notin"] => Ok(Expression::NotIn(key(name)?, values)),
            _ => anyhow::bail!("a set must follow `in` or `notin`"),
        };
    }
    if let Some((name, unwanted)) = term.split_once("!=") {
        return Ok(Expression::NotEqual(key(name)?, value(unwanted)?));
    }
    match term.split_once("==").or(term.split_once('=')) {
        Some((name, wanted)) => Ok(Expression::Equal(key(name)?, value(wanted)?)),
        None => Ok(Expression::Exists(key(term)?)),
    }
}

fn key(text: &str) -> Result<String> {
    ensure!(is_qualified_name(text.trim()), "{text:?} is not a label's name");
    Ok(text.trim().to_owned())
}

fn value(text: &str) -> Result<String> {
    ensure!(is_label_value(text.trim()), "{text:?} is not a label's value");
    Ok(text.trim().to_owned())
}

#[cfg(test)]
mod tests {
    use kube::core::SelectorExt;

    use super::*;

    #[test]
    fn each_form_selects_as_kubectl_does() {
        let labels = [("pool", "edge"), ("a.example/role", "")].map(|(key, value)| (key.into(), value.into())).into();
        let selects = |text| parse(text).unwrap().matches(&labels);
        for text in ["", "pool", "pool = edge", "pool==edge,a.example/role=", "pool in (db, edge), !gpu", "gpu!=a"] {
            assert!(selects(text), "{text}");
        }
        for text in ["gpu", "!pool", "pool=db", "pool!=edge", "pool notin (db,edge)", "pool,gpu in (a)"] {
            assert!(!selects(text), "{text}");
        }
        for text in ["=a", "pool=a b", "pool in (a", "pool (a)", "a,,b", "size>1"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
