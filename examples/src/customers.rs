//! Who has an account. A real app would ask its database.

use axum::BoxError;
use ratelimit_runtime::{Caller, Quota};

struct Customer {
    id: &'static str,
    email: &'static str,
    api_key: &'static str,
    tenant: &'static str,
    plan: &'static str,
    searches_a_month: u64,
}

const CUSTOMERS: [Customer; 2] = [
    Customer {
        id: "demo-account",
        email: "demo@example.com",
        api_key: "demo-key",
        tenant: "reading-club",
        plan: "free",
        searches_a_month: 1000,
    },
    Customer {
        id: "pro-account",
        email: "pro@example.com",
        api_key: "pro-key",
        tenant: "city-library",
        plan: "pro",
        searches_a_month: 50_000,
    },
];

pub(crate) async fn verify_api_key(key: String) -> Result<Option<Caller>, BoxError> {
    Ok(CUSTOMERS.iter().find(|customer| customer.api_key == key).map(caller))
}

/// For the admin page, by whatever a support ticket may name.
pub(crate) async fn find_caller(text: String) -> Result<Option<Caller>, BoxError> {
    let is_named = |customer: &&Customer| {
        [customer.id, customer.email, customer.tenant]
            .iter()
            .any(|name| name.eq_ignore_ascii_case(&text))
    };
    Ok(CUSTOMERS.iter().find(is_named).map(caller))
}

fn caller(customer: &Customer) -> Caller {
    Caller::new(customer.id)
        .tenant(customer.tenant)
        .plan(customer.plan)
        .quota("search-monthly", Quota::new(customer.searches_a_month))
}
