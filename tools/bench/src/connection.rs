//! A connection light enough that one thread drives thousands.

use redis_protocol::resp2::decode::decode;
use redis_protocol::resp2::types::OwnedFrame;
use testkit::{Reply, Server};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::step::Step;

/// Commands in one write when pipelining.
pub const PIPELINE_DEPTH: usize = 100;

pub struct Connection {
    stream: TcpStream,
    input: Vec<u8>,
    /// How much of `input` has been parsed.
    parsed: usize,
}

impl Connection {
    pub async fn open(server: &Server) -> Self {
        Self::to(server.port()).await
    }

    /// Returns once the server has taken the connection, so that this is no part of a measurement.
    pub async fn to(port: u16) -> Self {
        let stream = TcpStream::connect(("127.0.0.1", port)).await.expect("the server takes connections");
        stream.set_nodelay(true).expect("a TCP socket");
        let mut connection = Self { stream, input: Vec::with_capacity(4096), parsed: 0 };
        connection.run(&Step::text("PING", "PONG")).await;
        connection
    }

    /// One round trip, for a caller that judges the reply itself.
    pub async fn call(&mut self, line: &str) -> Reply {
        self.send([line]).await;
        self.read().await
    }

    /// One checked round trip. Gives the fence, if the reply has one.
    pub async fn run(&mut self, step: &Step) -> Option<i64> {
        step.check(&self.call(&step.line).await)
    }

    pub async fn pipeline(&mut self, steps: impl IntoIterator<Item = Step>) {
        let mut steps = steps.into_iter().peekable();
        while steps.peek().is_some() {
            let batch: Vec<_> = steps.by_ref().take(PIPELINE_DEPTH).collect();
            self.send(batch.iter().map(|step| step.line.as_str())).await;
            for step in &batch {
                step.check(&self.read().await);
            }
        }
    }

    /// Sends a command that will block, and returns once it has its place in the queue.
    pub async fn block_on(&mut self, step: &Step) {
        // The server runs all of one small write before it answers any of it.
        let ping = Step::text("PING", "PONG");
        self.send([ping.line.as_str(), &step.line]).await;
        ping.check(&self.read().await);
    }

    pub async fn send(&mut self, lines: impl IntoIterator<Item = &str>) {
        // The clients can share a core with the server, so this must cost little beside it.
        let (mut output, mut words, mut digits) =
            (Vec::with_capacity(256), Vec::with_capacity(16), itoa::Buffer::new());
        for line in lines {
            words.extend(line.split_ascii_whitespace());
            for part in ["*", digits.format(words.len()), "\r\n"] {
                output.extend_from_slice(part.as_bytes());
            }
            for word in words.drain(..) {
                for part in ["$", digits.format(word.len()), "\r\n", word, "\r\n"] {
                    output.extend_from_slice(part.as_bytes());
                }
            }
        }
        self.stream.write_all(&output).await.expect("the server takes commands");
    }

    /// Loses nothing if it is cancelled.
    pub async fn read(&mut self) -> Reply {
        loop {
            if let Some(reply) = self.parse() {
                return reply;
            }
            let count = self.stream.read_buf(&mut self.input).await.expect("a reply");
            assert!(count > 0, "the server closed the connection");
        }
    }

    fn parse(&mut self) -> Option<Reply> {
        let Some((frame, length)) = decode(&self.input[self.parsed..]).expect("the server speaks RESP") else {
            self.input.drain(..std::mem::take(&mut self.parsed));
            return None;
        };
        self.parsed += length;
        Some(reply_from(frame))
    }
}

fn reply_from(frame: OwnedFrame) -> Reply {
    match frame {
        OwnedFrame::Null => Reply::Nil,
        OwnedFrame::Integer(number) => Reply::Int(number),
        OwnedFrame::SimpleString(bytes) | OwnedFrame::BulkString(bytes) => Reply::Text(bytes),
        OwnedFrame::Error(text) => Reply::Error(text),
        OwnedFrame::Array(items) => Reply::Array(items.into_iter().map(reply_from).collect()),
    }
}
