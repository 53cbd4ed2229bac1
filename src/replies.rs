//! From a typed reply to the wire.

use lock_engine::{Answer, Bytes, ClientId, Contention, Error, Grant, HolderInfo, Info, LogEntry, Reply, WaiterInfo};

use crate::host::Context;
use crate::wire;

enum Field<'a> {
    Number(u64),
    Maybe(Option<u64>),
    Text(&'a [u8]),
    MaybeText(Option<&'a [u8]>),
    Seats(Option<&'a [u32]>),
}

use Field::{Maybe, MaybeText, Number, Seats, Text};

pub fn send(ctx: &Context, answer: &Answer) {
    match answer {
        Ok(Reply::Nil) => ctx.reply_nil(),
        Ok(Reply::Number(number)) => ctx.reply_number(*number),
        Ok(Reply::Grant(grant)) => send_grant(ctx, grant),
        Ok(Reply::Info(lock)) => info(ctx, lock),
        Ok(Reply::Log(entries)) => list(ctx, entries, log_entry),
        Ok(Reply::Top(keys)) => list(ctx, keys, contention),
        Ok(Reply::Inbox(id, replies)) => {
            ctx.reply_array(2);
            ctx.reply_bytes(id);
            list(ctx, replies, tagged);
        }
        Ok(Reply::Done) => ctx.reply_status("OK"),
        Ok(Reply::Pending) => ctx.reply_status("PENDING"),
        Ok(Reply::Wire(bytes)) => wire::send(ctx, bytes).expect("Redis has made a well-formed reply"),
        Ok(Reply::Blocked) => {}
        Err(error) => send_error(ctx, error),
    }
}

#[inline(always)]
pub fn send_grant(ctx: &Context, grant: &Grant) {
    ctx.reply_array(3 + usize::from(grant.seats.is_some()));
    ctx.reply_bytes(&grant.owner);
    ctx.reply_number(grant.fence);
    ctx.reply_number(grant.valid_ms);
    if let Some(numbers) = &grant.seats {
        seats(ctx, numbers);
    }
}

fn seats(ctx: &Context, seats: &[u32]) {
    list(ctx, seats, |ctx, &seat| ctx.reply_number(seat.into()));
}

/// An error is sent as text, since most clients would raise one inside an array and lose the rest.
fn tagged(ctx: &Context, (tag, answer): &(Bytes, Answer)) {
    ctx.reply_array(3);
    ctx.reply_bytes(tag);
    if let Err(error) = answer {
        ctx.reply_nil();
        ctx.reply_bytes(error.to_string().as_bytes());
    } else {
        send(ctx, answer);
        ctx.reply_nil();
    }
}

#[cold]
pub fn send_error(ctx: &Context, error: &Error) {
    ctx.reply_error(&error.to_string());
}

fn info(ctx: &Context, info: &Info) {
    ctx.reply_map(4);
    pairs(ctx, &[("holds", Number(info.holds as u64)), ("waiters", Number(info.waiters as u64))]);
    ctx.reply_bytes(b"holders");
    list(ctx, &info.holders, holder);
    ctx.reply_bytes(b"queue");
    list(ctx, &info.queue, waiter);
}

fn holder(ctx: &Context, holder: &HolderInfo) {
    let address = holder.client.and_then(|id| ctx.client_address(id.get()));
    let client = holder.client.filter(|_| address.is_some());
    with_connection(
        ctx,
        client.zip(address),
        &[
            ("owner", Text(&holder.owner)),
            ("fence", Number(holder.fence)),
            ("limit", Maybe(holder.limit.number().map(u64::from))),
            ("ttl", Number(holder.ttl_ms)),
            ("age", Number(holder.age_ms)),
            ("meta", Text(&holder.meta)),
            ("entries", Number(holder.entries as u64)),
            ("client", Maybe(client.map(ClientId::get))),
            ("state", Text(holder.state.name().as_bytes())),
            ("weight", Number(holder.weight.into())),
            ("seats", Seats(holder.seats.as_deref())),
        ],
    );
}

fn waiter(ctx: &Context, waiter: &WaiterInfo) {
    with_connection(
        ctx,
        Some(waiter.client).zip(ctx.client_address(waiter.client.get())),
        &[
            ("owner", Text(&waiter.owner)),
            ("limit", Maybe(waiter.limit.number().map(u64::from))),
            ("waited", Number(waiter.waited_ms)),
            ("meta", Text(&waiter.meta)),
            ("client", Number(waiter.client.get())),
            ("weight", Number(waiter.weight.into())),
        ],
    );
}

/// A map that ends with what is known of a connection, which is given with its address if it is open.
fn with_connection(ctx: &Context, open: Option<(ClientId, String)>, fields: &[(&str, Field<'_>)]) {
    let (client, address) = open.map(|(client, address)| (client.get(), address)).unzip();
    let names = [client.and_then(|id| ctx.client_name(id)), client.and_then(|id| ctx.client_user(id))];
    let [name, user] = names.each_ref().map(|name| MaybeText(name.as_ref().map(|name| name.as_str().bytes())));
    ctx.reply_map(fields.len() + 3);
    pairs(ctx, fields);
    pairs(ctx, &[("addr", MaybeText(address.as_deref().map(str::as_bytes))), ("name", name), ("user", user)]);
}

fn contention(ctx: &Context, (key, counts): &Contention) {
    map(
        ctx,
        &[
            ("key", Text(&key.name)),
            ("db", Number(key.db.into())),
            ("refusals", Number(counts.refusals)),
            ("waits", Number(counts.waits)),
            ("wait_ms", Number(counts.waited / 1000)),
        ],
    );
}

fn log_entry(ctx: &Context, entry: &LogEntry) {
    map(
        ctx,
        &[
            ("time", Number(entry.time_ms)),
            ("db", Number(entry.key.db.into())),
            ("key", Text(&entry.key.name)),
            ("owner", Text(&entry.owner)),
            ("fence", Number(entry.fence)),
            ("meta", Text(&entry.meta)),
            ("held", Number(entry.held_ms)),
            ("reason", Text(&entry.order.reason)),
            ("event", Text(entry.cause.name().as_bytes())),
            ("by", MaybeText(Some(&*entry.order.by).filter(|by| !by.is_empty()))),
        ],
    );
}

fn list<T>(ctx: &Context, items: &[T], send: fn(&Context, &T)) {
    ctx.reply_array(items.len());
    items.iter().for_each(|item| send(ctx, item));
}

fn map(ctx: &Context, fields: &[(&str, Field<'_>)]) {
    ctx.reply_map(fields.len());
    pairs(ctx, fields);
}

fn pairs(ctx: &Context, fields: &[(&str, Field<'_>)]) {
    for (name, field) in fields {
        ctx.reply_bytes(name.as_bytes());
        match field {
            Number(number) | Maybe(Some(number)) => ctx.reply_number(*number),
            Maybe(None) | MaybeText(None) | Seats(None) => ctx.reply_nil(),
            Seats(Some(numbers)) => seats(ctx, numbers),
            Text(bytes) | MaybeText(Some(bytes)) => ctx.reply_bytes(bytes),
        }
    }
}
