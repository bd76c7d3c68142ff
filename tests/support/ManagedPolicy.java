import java.util.Map;
import java.util.Set;
import org.apache.kafka.common.errors.InvalidConfigurationException;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/** Refuses settings for topics named "managed...", in both ways that hosted services do. */
public class ManagedPolicy implements CreateTopicPolicy {
    public void validate(RequestMetadata request) {
        Set<String> names = request.configs().keySet();
        if (!request.topic().startsWith("managed")) return;
        if (names.contains("segment.bytes")) throw new PolicyViolationException("too small");
        if (names.contains("min.cleanable.dirty.ratio")) throw new InvalidConfigurationException("no");
    }

    public void configure(Map<String, ?> configs) {}

    public void close() {}
}
