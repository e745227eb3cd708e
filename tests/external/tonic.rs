//! A real tonic client, limited by a real tonic server.

use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use ratelimit_runtime::{Limit, RateLimitLayer, RateLimiter, limit};
use ratelimit_tests::Redis;
use tonic::transport::server::{TcpConnectInfo, TcpIncoming};
use tonic::transport::{Channel, Server};
use tonic::{Code, Request, Response, Status};
use tonic_health::pb::health_client::HealthClient;
use tonic_health::pb::health_server::{Health, HealthServer};
use tonic_health::pb::{HealthCheckRequest, HealthCheckResponse};

static CALLS: Limit = limit!(2, per = "1m", charge_on = "2xx");

/// Fails for the service "broken". A stream does so only after its first message.
struct Service;

fn outcome(request: &Request<HealthCheckRequest>) -> Result<HealthCheckResponse, Status> {
    match &*request.get_ref().service {
        "broken" => Err(Status::internal("it is broken")),
        _ => Ok(HealthCheckResponse::default()),
    }
}

#[tonic::async_trait]
impl Health for Service {
    type WatchStream = BoxStream<'static, Result<HealthCheckResponse, Status>>;

    async fn check(
        &self,
        request: Request<HealthCheckRequest>,
    ) -> Result<Response<HealthCheckResponse>, Status> {
        outcome(&request).map(Response::new)
    }

    async fn watch(
        &self,
        request: Request<HealthCheckRequest>,
    ) -> Result<Response<Self::WatchStream>, Status> {
        Ok(Response::new(
            stream::iter([Ok(HealthCheckResponse::default()), outcome(&request)]).boxed(),
        ))
    }
}

async fn client_behind(layer: RateLimitLayer, redis: &Redis) -> HealthClient<Channel> {
    let limiter = RateLimiter::redis(redis.url())
        .deadline(std::time::Duration::from_secs(5))
        .peer_address(|parts| parts.extensions.get::<TcpConnectInfo>()?.remote_addr());
    let incoming = TcpIncoming::bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let url = format!("http://{}", incoming.local_addr().unwrap());
    let mut server = Server::builder().layer(limiter.build().unwrap()).layer(layer);
    tokio::spawn(server.add_service(HealthServer::new(Service)).serve_with_incoming(incoming));
    HealthClient::new(Channel::from_shared(url).unwrap().connect().await.unwrap())
}

#[tokio::test(flavor = "multi_thread")]
async fn each_method_has_a_count_of_its_own() {
    let redis = Redis::start();
    let layer = RateLimitLayer::new(&limit!(1, per = "1m", key = "route+ip")).grpc();
    let mut client = client_behind(layer, &redis).await;
    for refusal in [None, Some(Code::ResourceExhausted)] {
        let unary = client.check(HealthCheckRequest::default()).await.err();
        let streaming = client.watch(HealthCheckRequest::default()).await.err();
        assert_eq!([unary, streaming].map(|status| Some(status?.code())), [refusal; 2]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn unary_and_streaming_calls_are_refused_with_the_wait_and_failed_ones_are_free() {
    for layer in [RateLimitLayer::new(&CALLS).grpc(), RateLimitLayer::new(&CALLS)] {
        let redis = Redis::start();
        use_up_the_limit(&client_behind(layer, &redis).await).await;
    }
}

async fn use_up_the_limit(client: &HealthClient<Channel>) {
    let about = |service: &str| HealthCheckRequest { service: service.to_owned() };
    let unary = async |service| client.clone().check(about(service)).await.map(drop);
    let streaming = async |service| {
        let mut stream = client.clone().watch(about(service)).await?.into_inner();
        while stream.message().await?.is_some() {}
        Ok::<(), Status>(())
    };
    for _ in 0..3 {
        assert_eq!(unary("broken").await.unwrap_err().code(), Code::Internal);
        assert_eq!(streaming("broken").await.unwrap_err().code(), Code::Internal);
    }
    unary("fine").await.unwrap();
    streaming("fine").await.unwrap();
    for refusal in [unary("fine").await.unwrap_err(), streaming("fine").await.unwrap_err()] {
        assert_eq!(
            (refusal.code(), refusal.message()),
            (Code::ResourceExhausted, "Too Many Requests")
        );
        let wait = refusal.metadata().get("grpc-retry-pushback-ms").unwrap().to_str().unwrap();
        assert!((50_000..=60_000).contains(&wait.parse().unwrap()));
    }
}
