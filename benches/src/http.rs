//! Real HTTP: wrk against a server on loopback.

use std::net::SocketAddr;

use tokio::net::TcpListener;
use tokio::process::Command;

use crate::subject::Subject;

pub(crate) struct Sample {
    pub(crate) rate: f64,
    pub(crate) p99_millis: f64,
}

pub(crate) async fn measure(subject: Subject) -> Sample {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    let server = if let Some(limiter) = &subject.limiter {
        tokio::spawn(
            axum::serve(listener, limiter.make_service(subject.router).unwrap()).into_future(),
        )
    } else {
        let service = subject.router.into_make_service_with_connect_info::<SocketAddr>();
        tokio::spawn(axum::serve(listener, service).into_future())
    };
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/src/wrk.lua");
    let wrk = Command::new("wrk").args(["-t1", "-c128", "-d2s", "-s", script, &url]).output().await;
    server.abort();

    let output = String::from_utf8(wrk.expect("wrk is installed").stdout).unwrap();
    let figures = output.lines().last().unwrap().split(' ').map(|figure| figure.parse().unwrap());
    let [rate, p99_millis, errors] = figures.collect::<Vec<f64>>()[..] else { panic!("{output}") };
    assert!(errors < 1.0, "every request should have got a 200: {output}");
    Sample { rate, p99_millis }
}
