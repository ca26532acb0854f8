//! What `tidegate run` serves on its admin port for the other commands. The client is `target::local`.
//!
//! | Request | Effect |
//! |---|---|
//! | `GET /control/NAMESPACE` | Lists the namespace's Services and Revisions |
//! | `PUT /control/NAMESPACE/KIND/NAME/stopped` | Stops one |
//! | `DELETE /control/NAMESPACE/KIND/NAME/stopped` | Resumes one |
//! | `PUT /control/NAMESPACE/services/NAME/awake-until/TIME` | Keeps one awake until then |
//! | `PUT /control/NAMESPACE/services/NAME/rollback/REVISION` | Returns its traffic to that Revision |
//! | `GET /overview.json` | Gives the overview that `status`, `why` and the dashboard show |
//! | `GET /routes.json` | Gives the routes. A query is a request to explain, as percent-encoded JSON. |

use http::{Method, StatusCode};
use percent_encoding::percent_decode_str;
use tidegate_admin::ControlResponse;
use tidegate_api::{Key, Kind, names};
use tidegate_core::overview::{Query, RouteQuery};
use tidegate_process::{CommandError, CommandSender, GatewayPorts};
use tidegate_scaler::ScalerHandle;

const MAX_REFUSALS_SHOWN: usize = 10;

/// Handles a request under `/control/`. `path` is what follows that prefix.
pub async fn control(backend: CommandSender, method: Method, path: String) -> ControlResponse {
    let segments: Vec<_> = path.split('/').collect();
    let result = match (&method, &segments[..]) {
        (&Method::GET, [namespace]) => list(&backend, namespace).await,
        (&Method::PUT | &Method::DELETE, [namespace, kind @ ("services" | "revisions"), name, "stopped"]) => {
            let kind = if *kind == "services" { Kind::Service } else { Kind::Revision };
            let stopped = method == Method::PUT;
            backend.set_stopped(kind, Key::new(*namespace, *name), stopped).await.map(|()| "{}".into())
        }
        (&Method::PUT, [namespace, "services", name, "awake-until", time])
            if let Ok(until) = time.parse() =>
        {
            backend.keep_awake(Key::new(*namespace, *name), until).await.map(|()| "{}".into())
        }
        (&Method::PUT, [namespace, "services", name, "rollback", to]) if names::is_subdomain(to) => {
            backend.roll_back(Key::new(*namespace, *name), (*to).into()).await.map(|()| "{}".into())
        }
        _ => return (StatusCode::NOT_FOUND, "there is no such command".into()),
    };
    match result {
        Ok(json) => (StatusCode::OK, json),
        Err(error @ CommandError::NotFound(..)) => (StatusCode::NOT_FOUND, error.to_string()),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()),
    }
}

/// The overview as JSON, with each app's URL rewritten to the port that it has on this machine.
pub async fn overview(
    scaler: ScalerHandle,
    backend: CommandSender,
    ports: GatewayPorts,
) -> Result<String, String> {
    let mut overview = scaler.overview(Query::default()).await.ok_or("Tidegate is still starting")?;
    for app in &mut overview.apps {
        app.url = app.url.take().and_then(|url| ports.url(&url, app.cluster_local));
    }
    overview.warnings.extend(refused_files(&backend).await);
    serde_json::to_string(&overview).map_err(|error| error.to_string())
}

pub async fn routes(scaler: ScalerHandle, backend: CommandSender, query: String) -> Result<String, String> {
    let json = Vec::from_iter(percent_decode_str(&query));
    let request = (!json.is_empty()).then(|| serde_json::from_slice(&json)).transpose();
    let query = RouteQuery::new(None, request.map_err(|error| format!("the query is no request: {error}"))?);
    let mut routes = scaler.routes(query).await.ok_or("Tidegate is still starting")?;
    routes.warnings = refused_files(&backend).await;
    serde_json::to_string(&routes).map_err(|error| error.to_string())
}

async fn refused_files(backend: &CommandSender) -> Vec<String> {
    let refusals = backend.refusals().await.unwrap_or_default();
    let warning = |error| format!("The files are refused, and their last good state serves. {error}");
    refusals.into_iter().take(MAX_REFUSALS_SHOWN).map(warning).collect()
}

async fn list(backend: &CommandSender, namespace: &str) -> Result<String, CommandError> {
    let mut objects = backend.list().await?;
    objects.retain(|object| object.namespace == namespace);
    Ok(serde_json::json!(objects).to_string())
}
