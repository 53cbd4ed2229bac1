package bench;

import io.lettuce.core.RedisClient;
import io.lettuce.core.RedisURI;
import java.util.ArrayList;
import java.util.List;
import java.util.Scanner;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.locks.Lock;
import java.util.function.Function;
import leaselock.Locks;
import org.redisson.Redisson;
import org.redisson.api.RedissonClient;
import org.redisson.config.Config;

/** Takes turns on one of Java's locks. ../../README.md has the protocol. */
public final class Driver {
    private record Hold(int task, long asked, long entered, long left) { }

    private Driver() { }

    /** The arguments are a lock's name and a port. */
    public static void main(String[] args) {
        try {
            serve(choose(args[0], "redis://127.0.0.1:" + args[1]));
        } catch (ExecutionException | InterruptedException | RuntimeException failure) {
            failure.printStackTrace();
            System.exit(1);
        }
        // The libraries' threads would keep the process alive.
        System.exit(0);
    }

    /** Each has its defaults: a lease of 30 s, which is renewed while the lock is held. */
    private static Function<String, Lock> choose(String name, String address) {
        return switch (name) {
            case "LeaseLock" -> {
                Locks locks = Locks.builder(RedisClient.create(), RedisURI.create(address)).build();
                yield key -> locks.on(key).asLock();
            }
            case "RLock" -> redisson(address)::getLock;
            case "RFairLock" -> redisson(address)::getFairLock;
            default -> throw new IllegalArgumentException("there is no lock named " + name);
        };
    }

    private static RedissonClient redisson(String address) {
        Config config = new Config();
        config.useSingleServer().setAddress(address);
        return Redisson.create(config);
    }

    private static void serve(Function<String, Lock> locks) throws ExecutionException, InterruptedException {
        ExecutorService threads = Executors.newCachedThreadPool();
        for (Scanner input = new Scanner(System.in); input.hasNextLine();) {
            String[] words = input.nextLine().split(" ");
            long start = System.nanoTime();
            long end = start + Long.parseLong(words[0]) * 1_000_000;
            List<Callable<List<Hold>>> tasks = new ArrayList<>();
            for (String key : List.of(words).subList(1, words.length)) {
                int task = tasks.size();
                tasks.add(() -> takeTurns(task, locks.apply(key), end, words.length > 2));
            }
            StringBuilder answer = new StringBuilder();
            for (Future<List<Hold>> holds : threads.invokeAll(tasks)) {
                for (Hold hold : holds.get()) {
                    answer.append(hold.task).append(' ');
                    for (long time : new long[] {hold.asked, hold.entered, hold.left}) {
                        answer.append((time - start) / 1000).append(' ');
                    }
                }
            }
            System.out.println(answer);
        }
    }

    private static List<Hold> takeTurns(int task, Lock lock, long end, boolean yields) {
        List<Hold> holds = new ArrayList<>();
        for (long asked = System.nanoTime(); asked - end < 0; asked = System.nanoTime()) {
            lock.lock();
            try {
                long entered = System.nanoTime();
                if (yields) {
                    Thread.yield();
                }
                holds.add(new Hold(task, asked, entered, System.nanoTime()));
            } finally {
                lock.unlock();
            }
        }
        return holds;
    }
}
