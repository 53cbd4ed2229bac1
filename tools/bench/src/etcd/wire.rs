//! The few gRPC calls that a lock needs. The crates that have etcd's whole API need `protoc` to build.

use std::error::Error;

use bytes::{BufMut, Bytes};
use h2::client::SendRequest;
use prost::Message;
use tokio::net::TcpStream;
use tokio::task::spawn_local;

#[derive(Clone)]
pub struct Channel(SendRequest<Bytes>);

impl Channel {
    pub async fn open(port: u16) -> Result<Self, Box<dyn Error>> {
        let stream = TcpStream::connect(("127.0.0.1", port)).await?;
        stream.set_nodelay(true)?;
        let (sender, connection) = h2::client::handshake(stream).await?;
        spawn_local(connection);
        Ok(Self(sender))
    }

    pub async fn call<R: Message + Default>(&self, method: &str, request: impl Message) -> Result<R, Box<dyn Error>> {
        // A message follows a flag for compression, and its length.
        let mut frame = vec![0];
        frame.put_u32(request.encoded_len() as u32);
        request.encode(&mut frame)?;
        let head = http::Request::post(format!("http://127.0.0.1/{method}")).header("content-type", "application/grpc");
        let (response, mut stream) = self.0.clone().ready().await?.send_request(head.body(())?, false)?;
        stream.send_data(frame.into(), true)?;

        let ((head, mut body), mut reply) = (response.await?.into_parts(), Vec::new());
        while let Some(chunk) = body.data().await.transpose()? {
            body.flow_control().release_capacity(chunk.len())?;
            reply.extend(chunk);
        }
        let ending = body.trailers().await?.unwrap_or(head.headers);
        match (ending.get("grpc-status"), reply.get(5..)) {
            (Some(status), Some(message)) if status == "0" => Ok(R::decode(message)?),
            _ => Err(format!("{method} failed: {ending:?}").into()),
        }
    }
}

#[derive(Message)]
pub struct LeaseGrant {
    #[prost(int64, tag = 1)]
    pub seconds: i64,
    #[prost(int64, tag = 2)]
    pub lease: i64,
}

#[derive(Message)]
pub struct Lock {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(int64, tag = 2)]
    pub lease: i64,
}

#[derive(Message)]
pub struct Locked {
    #[prost(bytes = "bytes", tag = 2)]
    pub key: Bytes,
}

#[derive(Message)]
pub struct Unlock {
    #[prost(bytes = "bytes", tag = 1)]
    pub key: Bytes,
}

#[derive(Message)]
pub struct Status {
    #[prost(message, tag = 1)]
    pub header: Option<Header>,
    #[prost(uint64, tag = 4)]
    pub leader: u64,
}

#[derive(Message)]
pub struct Header {
    #[prost(uint64, tag = 2)]
    pub member: u64,
}
