//! What an app and its clients see, feature by feature.

mod addresses;
mod api_keys;
mod bans;
mod callers;
mod counting;
mod customers;
mod direct;
mod eviction;
mod grpc;
mod holds;
mod in_flight;
mod incidents;
mod keys;
mod logins;
mod metering;
mod names;
mod openapi;
mod operating;
mod outages;
mod periods;
mod reservation;
mod responses;
mod routing;
mod services;
mod shapes;
#[path = "../support/mod.rs"]
mod support;
mod tickets;
mod typed_routing;
mod unlimited;
mod views;
mod waiting;
