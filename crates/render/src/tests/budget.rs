use super::*;

fn files(count: usize, file: Value) -> Value {
    let numbered = |number| {
        let mut file = file.clone();
        file["path"] = json!(format!("/file-{number}"));
        file
    };
    json!({"files": Vec::from_iter((0..count).map(numbered))})
}

fn large_secret() -> Value {
    json!({"contentFrom": {"secret": {"name": "s", "key": "large"}}})
}

#[test]
fn whatever_ordinary_content_fits_a_secret_fits_the_budget() {
    let commands = vec!["echo {{ ds.meta_data.local_hostname }} ${a} {b: c}; ".repeat(17); 1000];
    for spec in [
        files(200, json!({"content": "a: {b: c}\n".repeat(200), "contentFormat": "Template"})),
        files(200, json!({"content": "x".repeat(4085)})),
        files(1, large_secret()),
        json!({"preKubeadmCommands": commands}),
    ] {
        assert!(worker(spec).value.len() > 400_000);
    }
}

#[test]
fn one_budget_covers_all_of_a_spec() {
    let looping = json!({"content": "{{range 999}}{{range 99}}{{end}}{{end}}", "contentFormat": "Template"});
    let aliases = format!("[&a {}, {}]", "x".repeat(8000), ["*a"; 700].join(","));
    for (spec, cause) in [
        (files(5, large_secret()), "files[4].contentFrom: it exceeds the budget of 4 MiB"),
        (files(9, looping), "files[4] is not a usable template: it exceeds the budget of 1000000 steps"),
        (files(99, json!({"content": "{".repeat(9000)})), "content: it exceeds the budget of 1000000 steps"),
        (json!({"users": [{"name": "a", "groups": aliases}]}), "users[0]: it exceeds the budget of 4 MiB"),
        (
            json!({"format": "ignition", "ignition": {"containerLinuxConfig": {"additionalConfig": aliases}}}),
            "additionalConfig: it exceeds the budget of 4 MiB",
        ),
        (files(2, large_secret()), "a Secret has room for 1048448"),
    ] {
        let refusal = refusal(spec);
        assert!(refusal.contains(cause), "{refusal}");
    }
}
