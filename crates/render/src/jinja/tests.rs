use minijinja::machinery::parse;
use minijinja::syntax::SyntaxConfig;

use super::*;

const SAMPLES: [&str; 7] = [
    "name: {{ ds.meta_data.local_hostname }}\nzone: {{ v1.region | default('a\\x41\\n') | upper }}\n",
    "{% if v1.distro is defined and x[0] > 1.5 -%}\n a {% elif not y %}b{% else %}c{%+ endif +%}",
    "{% for a, b in ds.items() recursive %}{{ loop.index ~ \"é\" }}{% else %}{# none -#}{% endfor %}",
    "{% set a = {'b': [1, 2]} %}{% set c %} x {% endset %}{% with d = a.b %}{{- d -}}{% endwith %}{% do a.pop() %}",
    "{% macro m(a=1) %}<{{ a }}>{% endmacro %}{% call m() %}\"{% endcall %}{% filter trim %} ' {% endfilter %}",
    "{% raw -%} {{ kept }} {%- endraw %} ${#list[@]} {{ range .Items }}{{\"\\n\"}}{{ end }}",
    "plain: text\n\twith \"quotes\" and a \\\n",
];

/// Whatever the user wrote, the document parses as YAML before Jinja has run, and holds no broken tag.
#[test]
fn fuzz_jinja() {
    capstan_fuzz::check(capstan_fuzz::text(&SAMPLES), |source| {
        let budget = Budget::default();
        let mut warnings = Vec::new();
        let mut reader = Reader::new(&budget, &mut warnings);
        let text = reader.read("field", &source);
        reader.finish().unwrap();
        let document = Node::List(vec![Node::Text(text.shell_quoted()), Node::Text(text)]).to_yaml().into_source();

        let read: Vec<String> = serde_yaml::from_str(&document).unwrap_or_else(|error| panic!("{error}\n{document}"));
        if !["{{", "{%", "{#"].iter().any(|opener| source.contains(opener)) {
            assert_eq!(read[1], source);
        }
        // minijinja lacks these two forms of Jinja2's.
        if !document.contains("{% do") && !document.contains(": %}") {
            parse(&document, "", SyntaxConfig::default()).unwrap_or_else(|error| panic!("{error}\n{document}"));
        }
    });
}
