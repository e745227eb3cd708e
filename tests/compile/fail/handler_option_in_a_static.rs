use ratelimit_runtime::{Limit, limit};

static A: Limit = limit!(5, per = "1m", key_by = form.email);
static B: Limit = limit!(5, per = "1m", quota = None);

fn main() {}
