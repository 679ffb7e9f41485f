import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.*;
import org.apache.kafka.common.serialization.*;
import org.apache.kafka.streams.*;
import org.apache.kafka.streams.processor.PunctuationType;
import org.apache.kafka.streams.processor.api.*;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.state.*;

import static java.nio.charset.StandardCharsets.UTF_8;

/** The projection job on Kafka Streams: exactly once, a durable reorder buffer, durable gap deadlines. */
public class Projection extends Rival {
    static final long GAP_TIMEOUT = Long.parseLong(env("GAP_TIMEOUT_MS", "3600000"));

    public record Event(String line, int number, String status, int quantity) {}

    public record Finished(String line, String id) {}

    public record Gap(String line, int missing) {}

    record Waiting(String status, int quantity) {}

    /** A line's place, its buffer and its projection: one store holds all, so an event costs one lookup. */
    static class Line {
        int next = 1, quantity;
        long due; // when its gap is reported, or 0
        String trail = "";
        final Map<Integer, Waiting> waiting = new HashMap<>();

        byte[] encode() {
            int room = 18 + 3 * trail.length(); // a char takes three bytes at most
            for (Waiting event : waiting.values()) room += 10 + 3 * event.status.length();
            ByteBuffer out = ByteBuffer.allocate(room).putInt(next).putInt(quantity).putLong(due);
            put(out, trail);
            waiting.forEach((number, event) -> put(out.putInt(number), event.status).putInt(event.quantity));
            return Arrays.copyOf(out.array(), out.position());
        }

        static Line decode(byte[] data) {
            ByteBuffer in = ByteBuffer.wrap(data);
            Line line = new Line();
            line.next = in.getInt();
            line.quantity = in.getInt();
            line.due = in.getLong();
            line.trail = text(in);
            while (in.hasRemaining()) line.waiting.put(in.getInt(), new Waiting(text(in), in.getInt()));
            return line;
        }

        static ByteBuffer put(ByteBuffer out, String text) {
            byte[] bytes = text.getBytes(UTF_8);
            return out.putShort((short) bytes.length).put(bytes);
        }
    }

    static class Resequence implements Processor<byte[], Event, String, Object> {
        ProcessorContext<String, Object> context;
        KeyValueStore<String, Line> lines;
        KeyValueStore<byte[], String> deadlines;

        @Override public void init(ProcessorContext<String, Object> context) {
            this.context = context;
            lines = context.getStateStore("lines");
            deadlines = context.getStateStore("deadlines");
            context.schedule(Duration.ofSeconds(10), PunctuationType.WALL_CLOCK_TIME, this::reportGaps);
        }

        @Override public void process(Record<byte[], Event> record) {
            Event event = record.value();
            String key = event.line;
            Line line = Objects.requireNonNullElseGet(lines.get(key), Line::new);
            if (event.number < line.next) return;
            if (line.waiting.putIfAbsent(event.number, new Waiting(event.status, event.quantity)) != null) return;

            for (Waiting ready; (ready = line.waiting.remove(line.next)) != null; line.next++) {
                line.trail += ready.status.charAt(0);
                line.quantity += ready.quantity;
                if (line.next == 5) {
                    Finished finished = new Finished(key, line.trail + line.quantity);
                    context.forward(new Record<>(key, finished, record.timestamp()), "finished");
                }
            }
            // One deadline lasts while anything waits, which saves moving it with every event.
            if (line.due == 0 && !line.waiting.isEmpty()) {
                line.due = context.currentSystemTimeMs() + GAP_TIMEOUT;
                deadlines.put(deadline(line.due, key), key);
            } else if (line.due != 0 && line.waiting.isEmpty()) {
                deadlines.put(deadline(line.due, key), null); // delete() would read the old value first
                line.due = 0;
            }
            lines.put(key, line);
        }

        void reportGaps(long now) {
            try (var due = deadlines.range(deadline(0, ""), deadline(now, ""))) {
                due.forEachRemaining(entry -> {
                    context.forward(new Record<>(entry.value, new Gap(entry.value, lines.get(entry.value).next), now), "gaps");
                    deadlines.put(entry.key, null);
                });
            }
        }
    }

    public static void main(String[] args) {
        Serde<Line> packed = Serdes.serdeFrom(
            (topic, line) -> line == null ? null : line.encode(),
            (topic, data) -> data == null ? null : Line.decode(data));

        run(new Topology()
            .addSource("events", new ByteArrayDeserializer(), fromJson(Event.class), System.getenv("IN_TOPIC").split(","))
            .addProcessor("resequence", Resequence::new, "events")
            .addSink("finished", System.getenv("OUT_TOPIC"), new StringSerializer(), toJson(Finished.class), "resequence")
            .addSink("gaps", System.getenv("APP_ID") + "-gaps", new StringSerializer(), toJson(Gap.class), "resequence")
            .addStateStore(Stores.keyValueStoreBuilder(Stores.persistentKeyValueStore("lines"), Serdes.String(), packed)
                .withCachingEnabled(), "resequence")
            .addStateStore(Stores.keyValueStoreBuilder(Stores.persistentKeyValueStore("deadlines"), Serdes.ByteArray(), Serdes.String())
                .withCachingEnabled(), "resequence"));
    }
}
