//! Accepts connections, within the limits on their number and their time.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::StatusCode;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Notify, Semaphore};

use crate::refusal::Refusal;

const MAX_CONNECTIONS: usize = 2048;
/// This many more may be open while they are being refused.
const MAX_REFUSED: usize = 512;
const REFUSAL_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_HEAD_BYTES: usize = 64 << 10;

/// Serves until `stop` is notified, and then until the requests that have begun are answered.
pub(crate) async fn serve(listener: TcpListener, router: Router, timeout: Duration, stop: &Notify) {
    let open = Arc::new(Semaphore::new(MAX_CONNECTIONS + MAX_REFUSED));
    let refusing = Router::new()
        .fallback(async || Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "there are too many connections"));
    let graceful = GracefulShutdown::new();
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            () = stop.notified() => break,
        };
        let Ok((stream, _)) = accepted else {
            // Mostly there is no file descriptor left, and one soon will be.
            tokio::time::sleep(Duration::from_millis(50)).await;
            continue;
        };
        let is_welcome = open.available_permits() > MAX_REFUSED;
        let Ok(permit) = open.clone().try_acquire_owned() else { continue };
        if configure(&stream, timeout).is_err() {
            continue;
        }
        let service = TowerToHyperService::new(if is_welcome { router.clone() } else { refusing.clone() });
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(if is_welcome { timeout } else { REFUSAL_TIMEOUT })
            .keep_alive(is_welcome)
            .max_buf_size(MAX_HEAD_BYTES)
            .serve_connection(TokioIo::new(stream), service);
        let connection = graceful.watch(connection);
        tokio::spawn(async move {
            // A connection that fails is its client's affair.
            let _ = connection.await;
            drop(permit);
        });
    }
    drop(listener);
    graceful.shutdown().await;
}

#[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
fn configure(stream: &TcpStream, timeout: Duration) -> std::io::Result<()> {
    // This closes a connection whose client has stopped reading.
    #[cfg(target_os = "linux")]
    socket2::SockRef::from(stream).set_tcp_user_timeout(Some(timeout))?;
    stream.set_nodelay(true)
}
