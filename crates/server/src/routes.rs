//! Which path does what.

use std::sync::Arc;

use api::{HeadRoute, Route};
use axum::extract::{Path, State as Shared};
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::middleware::{from_fn, from_fn_with_state};
use axum::routing::{MethodRouter, get, post};
use axum::{Extension, Json, Router};
use serde::Serialize;
use serde_json::{Value, json};
use tower_http::cors::{AllowHeaders, AllowOrigin, CorsLayer};

use crate::body::Body;
use crate::refusal::{self, Refusal};
use crate::state::State;
use crate::{adapter_routes, admission, completions, guard, heads, tokenizing, trace};

type App = Shared<Arc<State>>;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

fn generating(route: Route) -> MethodRouter<Arc<State>> {
    post(move |Shared(state): App, Extension(trace), body: Body| completions::complete(route, state, trace, body))
}

fn reading(route: HeadRoute) -> MethodRouter<Arc<State>> {
    post(move |Shared(state): App, Extension(trace), body: Body| heads::read(route, state, trace, body))
}

/// For work that grows with the body.
fn posting<T: Serialize + 'static>(work: fn(&State, &Body) -> Result<T, Refusal>) -> MethodRouter<Arc<State>> {
    post(move |Shared(state): App, body: Body| async move {
        let lane = state.lanes.for_body(body.size()).clone();
        lane.run(move || admission::respond(&state, &work(&state, &body)?, None)).await
    })
}

fn changing_adapters(work: fn(&State, &Body) -> Result<Value, Refusal>) -> MethodRouter<Arc<State>> {
    post(move |Shared(state): App, body: Body| async move {
        let lane = state.lanes.compiling.clone();
        lane.run(move || work(&state, &body).map(Json)).await
    })
}

async fn describe_tokenizer(Shared(state): App) -> Result<Json<Value>, Refusal> {
    let lane = state.lanes.quick.clone();
    lane.run(move || tokenizing::describe(&state).map(Json)).await
}

async fn model(Shared(state): App, Path(name): Path<String>) -> Result<Json<Value>, Refusal> {
    let found = adapter_routes::models(&state).into_iter().find(|model| model["id"] == name);
    found.map(Json).ok_or_else(|| Refusal::unknown_model(&name))
}

pub(crate) fn router(state: Arc<State>) -> Router {
    let models = async |Shared(state): App| Json(json!({"object": "list", "data": adapter_routes::models(&state)}));
    let of_heads = HeadRoute::PATHS.map(|(path, route)| (path, reading(route)));
    let mut router = (Route::ALL.map(|route| (route.path(), generating(route))).into_iter().chain(of_heads))
        .fold(Router::new(), |router, (path, handler)| router.route(path, handler))
        .route("/v1/messages/count_tokens", posting(|state, body| tokenizing::count(Route::Messages, state, body)))
        .route("/v1/responses/input_tokens", posting(|state, body| tokenizing::count(Route::Responses, state, body)))
        .route("/v1/models", get(models))
        .route("/v1/models/{*name}", get(model))
        .route("/health", get(async || Json(json!({"status": "ok"}))))
        .route(
            "/metrics",
            get(async |Shared(state): App| ([(header::CONTENT_TYPE, OPEN_METRICS)], state.metrics.to_text())),
        )
        .route("/lora-adapters", get(async |Shared(state): App| Json(adapter_routes::list(&state))))
        .route("/v1/load_lora_adapter", changing_adapters(adapter_routes::load))
        .route("/v1/unload_lora_adapter", changing_adapters(adapter_routes::unload))
        .route("/tokenize", posting(tokenizing::tokenize))
        .route("/detokenize", posting(tokenizing::detokenize))
        .route("/tokenizer_info", get(describe_tokenizer))
        .fallback(async || Refusal::new(StatusCode::NOT_FOUND, "there is no such route"))
        .method_not_allowed_fallback(async || {
            Refusal::new(StatusCode::METHOD_NOT_ALLOWED, "this route takes another method")
        })
        .layer(from_fn_with_state(state.clone(), guard::guard))
        .layer(from_fn(refusal::in_form_of_route));
    let origins = state.options.origins.clone();
    if !origins.is_empty() {
        let is_allowed =
            move |origin: &HeaderValue, _: &_| origins.iter().any(|allowed| allowed == "*" || allowed == origin);
        let cors = CorsLayer::new()
            .allow_origin(AllowOrigin::predicate(is_allowed))
            .allow_methods([Method::GET, Method::POST]);
        router = router.layer(cors.allow_headers(AllowHeaders::mirror_request()));
    }
    router.layer(from_fn_with_state(state.clone(), trace::trace)).with_state(state)
}
