package leaselock;

import static leaselock.ReplyOutput.field;

import io.lettuce.core.RedisURI;
import io.lettuce.core.api.StatefulRedisConnection;
import io.lettuce.core.protocol.Command;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.List;
import java.util.Queue;
import java.util.stream.Stream;

/** A pipeline to one node. It connects when it has something to send, keeps the order, and never sends twice. */
final class Connection {
    private static final long TICK = 100 * Time.MS;
    /** Version 0.3.0, which has FENCE. */
    private static final long OLDEST_MODULE = 300;

    interface Exchange {
        /** For how long the connection may be silent while this waits. */
        long patience();

        /** Called at the moment of writing. Null if there is no longer anything to say. */
        Words words();

        /** The reply, or a {@link Failure}. */
        void answer(Object reply);
    }

    private final Loop loop;
    private final Address address;
    /** The most bytes that may be unanswered, unless one command is larger. */
    private final long window;
    private final Queue<Exchange> unsent = new ArrayDeque<>();
    private final Queue<Sent> unanswered = new ArrayDeque<>();
    private StatefulRedisConnection<String, String> socket;
    /** Stands for the attempt to connect that is under way. */
    private Object connecting;
    private RedisURI tried;
    /** The next command, which does not fit the window yet. */
    private Sent heldBack;
    private boolean isGreeted;
    private boolean isRetired;
    private boolean isWatched;
    private boolean isFlushDue;
    private long owedBytes;
    private long silence;

    Connection(Loop loop, Address address, long window) {
        this.loop = loop;
        this.address = address;
        this.window = window;
    }

    boolean isOpen() {
        return isGreeted && !isRetired && socket.isOpen();
    }

    boolean isIdle() {
        return unanswered.isEmpty() && unsent.isEmpty() && heldBack == null;
    }

    void send(Exchange exchange) {
        if (socket != null && !socket.isOpen()) {
            drop("the connection was closed");
        }
        if (isIdle()) {
            silence = 0;
        }
        unsent.add(exchange);
        proceed();
        if (!isWatched) {
            isWatched = true;
            loop.at(Time.in(TICK), this::watch);
        }
    }

    /** Closes the socket, and fails what it has not answered. */
    void drop(String why) {
        drop(Failure.broken(why));
    }

    /** Closes the socket once it has given its replies. Later requests get a new one. */
    void retire() {
        isRetired = isGreeted;
        proceed();
    }

    private void drop(Failure failure) {
        if (socket == null) {
            return;
        }
        // Not at once, as Lettuce may be in the middle of reading from it.
        loop.execute(socket::closeAsync);
        socket = null;
        isGreeted = false;
        isRetired = false;
        owedBytes = 0;
        silence = 0;
        Sent unwritten = heldBack;
        heldBack = null;
        takeAll(unanswered).forEach(sent -> sent.exchange.answer(failure));
        if (unwritten != null) {
            unwritten.exchange.answer(new Failure(Failure.UNREACHABLE, failure.text(), null));
        }
        proceed();
    }

    /** Takes the next step for what is unsent: closing, connecting or writing. */
    private void proceed() {
        if (isRetired && unanswered.isEmpty()) {
            drop("it was replaced");
        } else if (socket == null && connecting == null && !unsent.isEmpty()) {
            Object attempt = new Object();
            connecting = attempt;
            tried = address.uri();
            loop.connect(tried).whenComplete((opened, error) -> connected(attempt, opened, error));
        }
        while (isGreeted && !isRetired && (heldBack != null || !unsent.isEmpty())) {
            Sent next = heldBack == null ? prepare(unsent.remove()) : heldBack;
            boolean isTooMuch = next != null && !unanswered.isEmpty() && owedBytes + next.bytes > window;
            heldBack = isTooMuch ? next : null;
            if (isTooMuch) {
                return;
            } else if (next != null) {
                write(next);
            }
        }
    }

    private Sent prepare(Exchange exchange) {
        Words words = exchange.words();
        return words == null ? null : new Sent(words, exchange);
    }

    private void connected(Object attempt, StatefulRedisConnection<String, String> opened, Throwable error) {
        if (attempt != connecting) {
            if (opened != null) {
                opened.closeAsync();
            }
            return;
        }
        connecting = null;
        silence = 0;
        if (error != null) {
            failUnsent(Failure.ofConnecting(error.getCause()));
            return;
        }
        socket = opened;
        socket.setAutoFlushCommands(false);
        write(prepare(new Greeting()));
    }

    private void failUnsent(Failure failure) {
        takeAll(unsent).forEach(exchange -> exchange.answer(failure));
    }

    private void write(Sent sent) {
        unanswered.add(sent);
        owedBytes += sent.bytes;
        socket.dispatch(sent);
        if (unanswered.size() == 1) {
            socket.flushCommands();
        } else if (!isFlushDue) {
            // What follows a command that is on its way can go out in one system call.
            isFlushDue = true;
            loop.execute(() -> {
                isFlushDue = false;
                if (socket != null) {
                    socket.flushCommands();
                }
            });
        }
    }

    /** It counts silence in turns of a timer, so that a pause of this process is not taken for a dead server. */
    private void watch() {
        long silent = silence;
        silence += TICK;
        boolean isDead = silent > 0 && Stream.concat(unanswered.stream().map(sent -> sent.exchange), unsent.stream())
                .anyMatch(exchange -> silent >= exchange.patience());
        if (isDead) {
            String why = "the server did not answer in " + silent / Time.MS + " ms";
            List<Exchange> waiting = takeAll(unsent);
            if (connecting != null) {
                address.passOver(tried);
            }
            connecting = null;
            silence = 0;
            drop(new Failure(Failure.SILENT, why, null));
            waiting.forEach(exchange -> exchange.answer(new Failure(Failure.UNREACHABLE, why, null)));
        }
        isWatched = !isIdle();
        if (isWatched) {
            loop.at(Time.in(TICK), this::watch);
        }
    }

    /** A proxy may answer HELLO itself, or refuse it. The lock commands then show what is there. */
    private final class Greeting implements Exchange {
        @Override
        public long patience() {
            return tried.getTimeout().toNanos();
        }

        @Override
        public Words words() {
            return new Words(Words.Verb.HELLO);
        }

        @Override
        public void answer(Object reply) {
            boolean isOutdated = reply instanceof List<?> && field(reply, "modules") instanceof List<?> modules
                    && modules.stream().filter(module -> "lock".equals(field(module, "name")))
                            .anyMatch(module -> (Long) field(module, "ver") < OLDEST_MODULE);
            Failure failure = null;
            if (isOutdated) {
                failure = new Failure(Failure.OUTDATED,
                        "the redis-lock module is older than this client, which needs 0.3.0", null);
            } else if (reply instanceof Failure refusal
                    && (refusal.leftNoAnswer() || refusal.text().contains("max number"))) {
                failure = new Failure(Failure.UNREACHABLE, refusal.text(), null);
            }
            isGreeted = failure == null;
            if (failure != null) {
                Failure cause = failure;
                List<Exchange> waiting = takeAll(unsent);
                drop(cause);
                waiting.forEach(exchange -> exchange.answer(cause));
            }
        }
    }

    private static <T> List<T> takeAll(Queue<T> queue) {
        List<T> all = new ArrayList<>(queue);
        queue.clear();
        return all;
    }

    private final class Sent extends Command<String, String, Object> {
        private final Exchange exchange;
        private final long bytes;
        private final StatefulRedisConnection<String, String> via = socket;

        Sent(Words words, Exchange exchange) {
            super(words.verb, new ReplyOutput(), words.args);
            this.exchange = exchange;
            bytes = words.bytes;
        }

        @Override
        public void complete() {
            super.complete();
            if (unanswered.peek() == this) {
                unanswered.remove();
                owedBytes -= bytes;
                silence = 0;
                exchange.answer(getOutput().hasError() ? Failure.ofError(getError()) : get());
                proceed();
            }
        }

        @Override
        public boolean completeExceptionally(Throwable error) {
            fail("the connection broke: " + error);
            return super.completeExceptionally(error);
        }

        @Override
        public void cancel() {
            fail("the connection was closed");
            super.cancel();
        }

        private void fail(String why) {
            loop.execute(() -> {
                if (via == socket) {
                    drop(why);
                }
            });
        }
    }
}
