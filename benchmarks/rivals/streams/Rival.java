import com.fasterxml.jackson.databind.*;
import java.io.*;
import java.nio.ByteBuffer;
import java.util.*;
import org.apache.kafka.common.serialization.*;
import org.apache.kafka.streams.*;
import org.apache.kafka.streams.state.*;
import org.rocksdb.*;

import static java.nio.charset.StandardCharsets.UTF_8;

/** What both jobs share: JSON, the keys of deadlines, and tuned exactly-once settings. */
public class Rival {
    public static class Rocks implements RocksDBConfigSetter {
        static final Cache BLOCKS = new LRUCache(128 << 20);
        final Filter bloom = new BloomFilter(10);

        @Override public void setConfig(String store, Options options, Map<String, Object> configs) {
            var table = (BlockBasedTableConfig) options.tableFormatConfig();
            options.setTableFormatConfig(table.setBlockCache(BLOCKS).setFilterPolicy(bloom));
            options.setMemtablePrefixBloomSizeRatio(Double.parseDouble(env("MEMTABLE_BLOOM", "0.03")));
            options.setMemtableWholeKeyFiltering(true);
        }

        @Override public void close(String store, Options options) { bloom.close(); }
    }

    static <T> Deserializer<T> fromJson(Class<T> type) {
        ObjectReader reader = new ObjectMapper().readerFor(type);
        return (topic, data) -> {
            try { return reader.readValue(data); } catch (IOException e) { throw new UncheckedIOException(e); }
        };
    }

    static <T> Serializer<T> toJson(Class<T> type) {
        ObjectWriter writer = new ObjectMapper().writerFor(type);
        return (topic, value) -> {
            try { return writer.writeValueAsBytes(value); } catch (IOException e) { throw new UncheckedIOException(e); }
        };
    }

    static String text(ByteBuffer in) {
        byte[] text = new byte[in.getShort()];
        in.get(text);
        return new String(text, UTF_8);
    }

    /** These sort by time, so a range scan finds those that are due. */
    static byte[] deadline(long due, String key) {
        byte[] name = key.getBytes(UTF_8);
        return ByteBuffer.allocate(8 + name.length).putLong(due).put(name).array();
    }

    static void run(Topology topology) {
        Properties config = new Properties();
        config.put("bootstrap.servers", System.getenv("BOOTSTRAP"));
        config.put("application.id", System.getenv("APP_ID"));
        config.put("state.dir", System.getenv("STATE_DIR"));
        config.put("processing.guarantee", "exactly_once_v2");
        config.put("num.stream.threads", 1);
        config.put("commit.interval.ms", env("COMMIT_MS", "100"));
        config.put("statestore.cache.max.bytes", Long.parseLong(env("CACHE_MB", "128")) << 20);
        config.put("rocksdb.config.setter", Rocks.class);
        config.put("enable.metrics.push", false);
        config.put("buffered.records.per.partition", 20_000);
        config.put("main.consumer.group.instance.id", "worker-0");
        config.put("consumer.session.timeout.ms", 6000);
        config.put("consumer.heartbeat.interval.ms", 1500);
        config.put("consumer.max.poll.records", env("POLL_RECORDS", "5000"));
        config.put("producer.batch.size", 256 << 10);
        config.put("producer.linger.ms", 100);
        config.put("producer.buffer.memory", 64 << 20);

        KafkaStreams streams = new KafkaStreams(topology, config);
        Runtime.getRuntime().addShutdownHook(new Thread(streams::close));
        streams.start();
    }

    static String env(String name, String fallback) { return System.getenv().getOrDefault(name, fallback); }
}
