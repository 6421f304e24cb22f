use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicUsize, Ordering};

use capstan_lab::wait;

use super::*;
use crate::calls::When;

/// Counts the POSTs that it has carried out.
#[derive(Default)]
struct Counter(AtomicUsize);

#[async_trait]
impl Api for Counter {
    fn classify(&self, request: &Request) -> (String, Kind) {
        (request.method().to_string(), if request.method() == "POST" { Kind::Create } else { Kind::Read })
    }

    fn refuse(&self, _: &Request, refusal: Refusal) -> Reply {
        json(400, &format!("{refusal:?}").into())
    }

    async fn handle(&self, request: Request) -> Reply {
        self.0.fetch_add(usize::from(request.method() == "POST"), Ordering::SeqCst);
        json(200, &self.0.load(Ordering::SeqCst).into())
    }
}

struct Scene {
    calls: Arc<Calls>,
    endpoint: Endpoint,
    _site: Site,
}

impl Scene {
    fn with(when: When, fault: Fault) -> Self {
        let (site, calls) = (Site::loopback().unwrap(), Arc::<Calls>::default());
        let (endpoint, _) = start(&site, Arc::new(Counter::default()), calls.clone(), Security::Plain).unwrap();
        calls.inject(when, fault);
        Self { calls, endpoint, _site: site }
    }

    fn send(&self, method: &str) -> TcpStream {
        let mut stream = TcpStream::connect(self.endpoint.url.trim_start_matches("http://")).unwrap();
        stream.write_all(format!("{method} / HTTP/1.1\r\nhost: a\r\nconnection: close\r\n\r\n").as_bytes()).unwrap();
        stream
    }

    fn call(&self, method: &str) -> String {
        reply(self.send(method))
    }

    fn wait_for_call(&self, status: Option<u16>) {
        let has_come = || self.calls.count(|call| call.status == status) > 0;
        wait::until("the call", 60, || if has_come() { Ok(()) } else { bail!("it has not come") }).unwrap();
    }
}

/// The body, which is empty if the connection just closed.
fn reply(mut stream: TcpStream) -> String {
    let mut text = String::new();
    stream.read_to_string(&mut text).unwrap();
    text.rsplit('\n').next().unwrap().into()
}

#[test]
fn only_the_nth_create_loses_its_reply_and_it_still_takes_effect() {
    let scene = Scene::with(When::NthCreate(2), Fault::LoseReply);
    assert_eq!(["POST", "GET", "POST", "GET", "POST"].map(|method| scene.call(method)), ["1", "1", "", "2", "3"]);
    assert_eq!(scene.calls.count(|call| call.fault.is_some() && call.status == Some(200)), 1);
}

#[test]
fn a_refused_call_has_no_effect() {
    let scene = Scene::with(When::Kind(Kind::Create), Fault::Refuse(Refusal::Quota));
    assert_eq!(["POST", "GET"].map(|method| scene.call(method)), ["\"Quota\"", "0"]);
    scene.calls.clear();
    assert_eq!(scene.call("POST"), "1");
}

#[test]
fn a_held_reply_comes_once_the_faults_are_cleared() {
    let scene = Scene::with(When::NthWrite(1), Fault::HoldReply);
    let held = scene.send("POST");
    scene.wait_for_call(Some(200));
    assert_eq!(scene.call("GET"), "1");
    held.set_nonblocking(true).unwrap();
    assert!(held.peek(&mut [0]).is_err());
    held.set_nonblocking(false).unwrap();
    scene.calls.clear();
    assert_eq!(reply(held), "1");
}

#[test]
fn a_hung_call_never_takes_effect() {
    let scene = Scene::with(When::Named("POST".into()), Fault::Hang);
    let hung = scene.send("POST");
    scene.wait_for_call(None);
    scene.calls.clear();
    assert_eq!([reply(hung), scene.call("GET")], ["", "0"]);
}
