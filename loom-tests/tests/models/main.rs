//! Each model has a mutation in `../../mutate` that must make it fail.

mod actors;
mod board;
mod coverage;
mod gate;
mod lanes;
mod links;
mod outstanding;
mod pool;
mod published;
mod seats;
mod stand_ins;
mod strings;
mod token;

fn leak<T>(value: T) -> &'static T {
    Box::leak(Box::new(value))
}

/// Every schedule with at most three preemptions.
fn model(body: impl Fn() + Send + Sync + 'static) {
    model_within(3, body);
}

fn model_within(preemptions: usize, body: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(preemptions);
    builder.max_branches = 10_000;
    builder.check(body);
}
