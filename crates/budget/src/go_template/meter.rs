//! Rewrites a parsed template so that whatever can run again first pays for itself.

use gotmpl::parse::{ActionNode, CommandNode, Expr, ListNode, Node, Number, PipeNode};
use gotmpl::{Template, TemplateError, Value};

use crate::Budget;

/// No source can spell it.
const PAY: &str = "pay steps";

pub fn install(mut template: Template, budget: &Budget) -> Template {
    let names = template.templates();
    let trees = names.into_iter().filter_map(|name| Some((name.to_owned(), template.lookup(name)?.clone())));
    for (name, mut tree) in trees.collect::<Vec<_>>() {
        prepay(&mut tree);
        template = template.add_parse_tree(&name, tree);
    }
    let budget = budget.clone();
    template.func(PAY, move |arguments| {
        let steps = arguments.first().and_then(Value::as_int).and_then(|steps| steps.try_into().ok());
        budget.spend_steps(steps.unwrap_or(1)).map_err(|exceeded| TemplateError::Exec(exceeded.to_string()))?;
        Ok(Value::String("".into()))
    })
}

fn prepay(list: &mut ListNode) {
    // Paying is a step too.
    let steps = i64::try_from(steps_of(list) + 2).unwrap_or(i64::MAX);
    let pos = list.pos;
    let args = vec![Expr::Identifier(pos, PAY.into()), Expr::Number(pos, Number::Int(steps))];
    let pipe = PipeNode { pos, decl: Vec::new(), commands: vec![CommandNode { pos, args }], is_assign: false };
    list.nodes.insert(0, Node::Action(ActionNode { pos, pipe }));
}

/// The most that one run of `list` takes, without its loops' bodies. Those are made to pay for themselves.
fn steps_of(list: &mut ListNode) -> usize {
    let mut steps = list.nodes.len();
    for node in &mut list.nodes {
        steps += match node {
            Node::List(inner) => steps_of(inner),
            Node::Action(action) => pipe_steps(&action.pipe),
            Node::Template(call) => call.pipe.as_ref().map_or(0, pipe_steps),
            Node::If(branch) | Node::With(branch) => {
                pipe_steps(&branch.pipe) + steps_of(&mut branch.body) + branch.else_body.as_mut().map_or(0, steps_of)
            }
            Node::Range(range) => {
                prepay(&mut range.body);
                pipe_steps(&range.pipe) + range.else_body.as_mut().map_or(0, steps_of)
            }
            Node::Text(_) | Node::Define(_) | Node::Break(_) | Node::Continue(_) => 0,
        };
    }
    steps
}

fn pipe_steps(pipe: &PipeNode) -> usize {
    pipe.commands.iter().flat_map(|command| &command.args).map(expression_steps).sum()
}

fn expression_steps(expression: &Expr) -> usize {
    match expression {
        Expr::Pipe(_, pipe) => pipe_steps(pipe),
        Expr::Chain(_, inner, fields) => expression_steps(inner) + fields.len(),
        Expr::Field(_, fields) | Expr::Variable(_, _, fields) => 1 + fields.len(),
        _ => 1,
    }
}
