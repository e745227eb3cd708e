//! Keeps a request open until its response body ends or is dropped.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use axum::body::{Body, Bytes, HttpBody};
use axum::http::StatusCode;
use futures_util::future::{BoxFuture, OptionFuture};
use http_body::{Frame, SizeHint};

use super::grpc;
use super::state::RequestState;
use crate::reservation::Level;

type Polled = Option<Result<Frame<Bytes>, axum::Error>>;

/// It holds the request's slots, and may watch for the gRPC status that decides `charge_on` and
/// `reset_on`. If the body is dropped, or ends without a status, the charges stay.
pub(super) struct WatchedBody {
    body: Body,
    state: Option<Arc<RequestState>>,
    /// Of the limits that await a gRPC status.
    level: Option<Level>,
    /// The last frame, while it waits for the store.
    last: Option<BoxFuture<'static, Polled>>,
}

impl WatchedBody {
    pub(super) fn wrap(body: Body, state: Arc<RequestState>, level: Option<Level>) -> Body {
        if body.is_end_stream() {
            return body;
        }
        Body::new(Self { body, state: Some(state), level, last: None })
    }
}

impl HttpBody for WatchedBody {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Polled> {
        if let Some(last) = &mut self.last {
            let frame = ready!(last.as_mut().poll(cx));
            self.last = None;
            return Poll::Ready(frame);
        }
        let frame = ready!(Pin::new(&mut self.body).poll_frame(cx));
        let is_data = matches!(&frame, Some(Ok(frame)) if frame.is_data());
        let has_ended = !is_data || self.body.is_end_stream();
        let Some(state) = self.state.take_if(|_| has_ended) else { return Poll::Ready(frame) };
        let status = match &frame {
            Some(Ok(frame)) => frame.trailers_ref().and_then(grpc::outcome_in),
            Some(Err(_)) => Some(StatusCode::INTERNAL_SERVER_ERROR),
            None => None,
        };
        // The body may own a `Charge`.
        self.body = Body::empty();
        let level = self.level;
        // Before the last bytes leave, so that the client's next request finds the slot free.
        self.last = Some(Box::pin(async move {
            if let Some((level, status)) = level.zip(status) {
                state.amend(|progress, engine| progress.finish_level(engine, level, status)).await;
            }
            OptionFuture::from(state.release()).await;
            frame
        }));
        self.poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.last.is_none() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
