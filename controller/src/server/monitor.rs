//! Answers health checks and requests for metrics, over plain HTTP.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Response, StatusCode};
use hyper_util::rt::TokioIo;
use prometheus_client::encoding::text::encode;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::{Service, pause_after};

const MAX_CONNECTIONS: usize = 64;
const TIMEOUT: Duration = Duration::from_secs(5);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub async fn serve(listener: TcpListener, service: Arc<Service>) {
    let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(place) = places.clone().acquire_owned().await {
        let (socket, service) = match listener.accept().await {
            Ok((socket, _)) => (socket, service.clone()),
            Err(error) => {
                pause_after(error).await;
                continue;
            }
        };
        tokio::spawn(async move {
            let respond =
                service_fn(|request| std::future::ready(Ok::<_, Infallible>(service.page(request.uri().path()))));
            let connection = http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(socket), respond);
            _ = timeout(TIMEOUT, connection).await;
            drop(place);
        });
    }
}

impl Service {
    fn page(&self, path: &str) -> Response<String> {
        let mut metrics = String::new();
        let (status, kind, body) = match path {
            "/readyz" if self.is_draining.load(Ordering::Relaxed) => {
                (StatusCode::SERVICE_UNAVAILABLE, "text/plain", "draining\n".into())
            }
            "/healthz" | "/readyz" => (StatusCode::OK, "text/plain", "ok\n".into()),
            "/metrics" if encode(&mut metrics, &self.metrics.registry).is_ok() => {
                (StatusCode::OK, OPEN_METRICS, metrics)
            }
            _ => (StatusCode::NOT_FOUND, "text/plain", "try /healthz, /readyz or /metrics\n".into()),
        };
        let mut response = Response::new(body);
        *response.status_mut() = status;
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
        response
    }
}
