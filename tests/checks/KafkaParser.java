import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.Base64;
import kafka.utils.Json;
import kafka.zk.*;
import org.apache.zookeeper.data.Stat;

/** For each line "KIND BASE64" or "KIND -" (null), prints whether Kafka has "read" or "refused" the data. */
public class KafkaParser {
    public static void main(String[] arguments) throws Exception {
        var input = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = input.readLine()) != null; ) {
            String[] parts = line.split(" ", -1);
            byte[] data = parts[1].equals("-") ? null : Base64.getDecoder().decode(parts[1]);
            boolean isRead;
            try {
                isRead = reads(parts[0], data);
            } catch (Exception refusal) {
                isRead = false;
            }
            System.out.println(isRead ? "read" : "refused");
        }
    }

    /** False where Kafka does not throw, but silently acts as if the znode held nothing. */
    static boolean reads(String kind, byte[] data) {
        boolean isEmpty = data == null || data.length == 0;
        return switch (kind) {
            case "state" -> TopicPartitionStateZNode.decode(data, new Stat()).isDefined();
            case "assignment" -> {
                var assignment = TopicZNode.decode("topic", data).assignment();
                yield assignment.nonEmpty() && assignment.values().forall(entry -> entry.replicas().nonEmpty());
            }
            case "config", "user" -> ConfigEntityZNode.decode(data) != null && (isEmpty || holdsSettings(data));
            case "acl" -> ResourceZNode.decode(data, new Stat()) != null && (isEmpty || isObject(data));
            case "registration", "old-registration" -> BrokerIdZNode.decode(1, data) != null;
            case "controller" -> ControllerZNode.decodeController(data, 0) != null;
            case "epoch" -> Integer.valueOf(ControllerEpochZNode.decode(data)) != null;
            case "identity" -> ClusterIdZNode.fromJson(data) != null;
            case "block" -> isEmpty || ProducerIdBlockZNode.parseProducerIdBlockData(data) != null;
            case "feature" -> FeatureZNode.decode(data) != null;
            case "migration" -> isEmpty || MigrationZNode.decode(data, 0, 0) != null;
            case "reassignment" -> ReassignPartitionsZNode.decode(data).isRight();
            case "election" -> PreferredReplicaElectionZNode.decode(data) != null && isObject(data);
            default -> throw new AssertionError(kind);
        };
    }

    static boolean holdsSettings(byte[] data) {
        if (!isObject(data)) {
            return false;
        }
        var config = Json.parseBytes(data).get().node().get("config");
        return config == null || config.isNull() || config.isObject();
    }

    static boolean isObject(byte[] data) {
        return Json.parseBytes(data).exists(json -> json.asJsonObjectOption().isDefined());
    }
}
