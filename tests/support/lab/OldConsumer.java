import java.util.Map;
import java.util.Properties;
import kafka.consumer.Consumer;
import kafka.consumer.ConsumerConfig;
import kafka.consumer.KafkaStream;
import kafka.javaapi.consumer.ConsumerConnector;

/**
 * A member of a ZooKeeper consumer group. Arguments: topic, threads, then settings as key=value.
 *
 * <p>Kafka's console consumer would register a wildcard subscription, even for a single topic.
 */
public class OldConsumer {
    public static void main(String[] args) {
        Properties settings = new Properties();
        for (int i = 2; i < args.length; i++) {
            String[] setting = args[i].split("=", 2);
            settings.setProperty(setting[0], setting[1]);
        }
        ConsumerConnector connector = Consumer.createJavaConsumerConnector(new ConsumerConfig(settings));
        Runtime.getRuntime().addShutdownHook(new Thread(connector::shutdown));

        Map<String, Integer> threads = Map.of(args[0], Integer.valueOf(args[1]));
        for (KafkaStream<byte[], byte[]> stream : connector.createMessageStreams(threads).get(args[0])) {
            new Thread(() -> ((Iterable<?>) stream).forEach(message -> {})).start();
        }
    }
}
