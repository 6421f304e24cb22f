use gotmpl::tmap;

use super::*;

const SAMPLES: [&str; 5] = [
    "a {{- /* why */ -}} b {{ .name | printf \"%-5q\" }} {{ slice .name 1 3 }} {{ len .name }}",
    "{{ range $i := 3 }}{{ if eq $i 1 }}{{ continue }}{{ else if gt $i 1 }}b{{ else }}a{{ end }}{{ else }}c{{ end }}",
    "{{ define \"a\" }}<{{ . }}>{{ end }}{{ template \"a\" .name }}{{ block \"b\" . }}{{ html .name }}{{ end }}",
    "{{ with $x := index . \"name\" }}{{ $x = print $x 1.5 'c' }}{{ js $x | urlquery }}{{ end }}{{`{{ é }}`}}",
    " {{/* nothing */}}\n",
];

fn data() -> Value {
    tmap! { "name" => "prod" }
}

fn run(budget: &Budget, source: &str) -> Result<String, String> {
    expand(budget, source, &data(), MissingKey::default()).map_err(|error| error.to_string())
}

#[test]
fn the_meter_changes_no_output() {
    for source in SAMPLES {
        assert_eq!(run(&Budget::default(), source).unwrap(), gotmpl::execute(source, &data()).unwrap());
    }
}

#[test]
fn each_way_to_take_time_or_memory_is_refused() {
    let twice = "{{define \"a\"}}{{if .}}{{template \"a\" slice . 1}}{{template \"a\" slice . 1}}{{end}}{{end}}";
    let chain = |length| format!("{{{{if 0}}}}{}{{{{end}}}}", "{{else if 0}}".repeat(length));
    for (source, cause) in [
        ("{{$x := \"a\"}}{{range 40}}{{$x = print $x $x}}{{end}}".into(), "print handles at most"),
        ("{{printf \"%60000d\" 1}}".into(), "printf handles at most"),
        (format!("{twice}{{{{template \"a\" \"{}\"}}}}", "x".repeat(12)), "steps of work"),
        ("{{range 9999}}{{range 9999}}{{end}}{{end}}".into(), "steps of work"),
        (format!("{{{{range 1000}}}}{}{{{{end}}}}", "{{print \"\"}}".repeat(850)), "steps of work"),
        (format!("{{{{range 999}}}}{}{{{{end}}}}", "x".repeat(9000)), "4 MiB"),
        (chain(MOST_CHAINED + 1), "else if"),
    ] {
        let refusal = run(&Budget::for_a_name(), &source).unwrap_err();
        assert!(refusal.contains(cause), "{cause}: {refusal}");
    }
}

#[test]
fn the_longest_chain_at_the_greatest_depth_fits_a_threads_stack() {
    let chain = format!("{{{{if 0}}}}{}{{{{end}}}}", "{{else if 0}}".repeat(MOST_CHAINED));
    let source = format!("{}{chain}{}", "{{if 1}}".repeat(90), "{{end}}".repeat(90));
    let recursive = format!("{{{{{}1{}}}}}{{{{template \"content\"}}}}", "(".repeat(90), ")".repeat(90));
    for source in [source, recursive] {
        // With room to spare for its callers.
        let thread = std::thread::Builder::new().stack_size(crate::STACK_BYTES / 2);
        let outcome = thread.spawn(move || run(&Budget::default(), &source)).unwrap().join().unwrap();
        assert_eq!(outcome.unwrap_err(), "recursion limit exceeded");
    }
}

#[test]
fn fuzz_go_templates() {
    capstan_fuzz::check(capstan_fuzz::text(&SAMPLES), |source| {
        let output = run(&Budget::for_a_name(), &source).unwrap_or_default();
        assert!(output.len() <= crate::MOST_BYTES);
    });
}
