// Applies a priorwatch policy to one event, by the steps in docs/policy.md.
// To check it against the test vectors, with Jackson 2's three jars in JACKSON:
//
//     java -cp "$JACKSON" ApplyPolicy.java vectors.json

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.File;
import java.util.Arrays;
import java.util.function.IntToDoubleFunction;
import java.util.stream.IntStream;

public class ApplyPolicy {
    record Outcome(double[] calibrated, double[] corrected, JsonNode decision) {}

    /** Takes the positive class's score of two, or one for each of the rule's classes. */
    static Outcome apply(JsonNode policy, double[] scores, JsonNode fields) {
        JsonNode rule = policy.get("rule"), classes = rule.path("classes");
        if (rule.path("format").asInt() != 1) throw new IllegalStateException("unknown rule format");
        double[] raw = probabilities(scores, classes.size(), rule);
        double[] calibrated = calibrate(raw, rule.get("calibration"));
        double[] corrected = normalise(each(raw.length, k ->
                Math.pow(calibrated[k], policy.get("power").asDouble())
                        * policy.get("weights").get(classes.get(k).asText()).asDouble()));
        JsonNode cut = policy.get("raw_threshold");
        int action = cut.isNull() ? cheapest(policy, corrected, fields) : scores[0] >= cut.asDouble() ? 1 : 0;
        return new Outcome(calibrated, corrected, rule.get("actions").get(action));
    }

    /** The chance that an event is marked for labelling, if the rule has an audit. */
    static double auditProbability(JsonNode audit, double[] calibrated) {
        double variance = calibrated.length == 2
                ? Math.min(calibrated[audit.get("rare").asInt()], audit.get("cap").asDouble())
                : Math.max(1 - Arrays.stream(calibrated).map(p -> p * p).sum(), 0);
        return Math.min(audit.get("floor").asDouble() + audit.get("slope").asDouble() * Math.sqrt(variance), 1);
    }

    /** Takes the 64-bit XXH3 hash of the id's UTF-8 text, from a library of your choice. */
    static boolean audited(long idHash, double probability) {
        return (idHash >>> 32) / 0x1p32 < probability;
    }

    static double[] probabilities(double[] scores, int classes, JsonNode rule) {
        String scale = rule.get("scale").asText();
        boolean logits = scale.equals("logit");
        double high = logits ? 1e6 : scale.equals("percent") ? 100 : 1, low = logits ? -high : 0;
        require(scores.length == (classes == 2 ? 1 : classes), "the wrong number of scores");
        for (double s : scores) require(s >= low - 1e-6 * high && s <= high + 1e-6 * high, "out of range");
        double[] z = each(scores.length, k -> (scores[k] - rule.get("centre").asDouble()) / rule.get("unit").asDouble());
        if (logits) return softmax(classes == 2 ? new double[] {0, z[0]} : z);
        double p = Math.min(Math.max(scores[0] / high, 0), 1);
        if (classes == 2) return new double[] {1 - p, p};
        double miss = Math.abs(Arrays.stream(scores).sum() / high - 1);
        require(miss <= 0.02 + 0.005 * Math.min(classes, 16), "the scores do not add up");
        return normalise(each(classes, k -> Math.max(scores[k], 0)));
    }

    static double[] calibrate(double[] p, JsonNode fit) {
        double floor = fit.get("floor").asDouble(), slope = fit.get("slopes").get(0).asDouble();
        boolean two = p.length == 2;
        double[] z = each(p.length, k -> {
            if (two && k == 0) return fit.get("bias").get(0).asDouble();
            double own = Math.log(p[k] + floor), rest = Math.log((two ? p[0] : 1 - p[k]) + floor);
            return fit.get("bias").get(k).asDouble() + switch (fit.get("method").asText()) {
                case "temperature" -> slope * (two ? own - rest : own);
                case "beta" -> slope * own - fit.get("slopes").get(1).asDouble() * rest;
                case "tree" -> slope * (interpolate(own - rest, fit.get("knots")) + 1e-3 * (own - rest));
                default -> throw new IllegalStateException("unknown calibration method");
            };
        });
        double[] shares = softmax(two ? new double[] {0, Math.max(-60, Math.min(z[1] - z[0], 60))} : z);
        return normalise(each(p.length, k -> shares[k] * fit.get("tilt").get(k).asDouble()));
    }

    static double interpolate(double x, JsonNode knots) {
        for (int i = 0; i < knots.size(); i++) {
            double x1 = knots.get(i).get(0).asDouble(), y1 = knots.get(i).get(1).asDouble();
            if (x >= x1) continue;
            if (i == 0) return y1;
            double x0 = knots.get(i - 1).get(0).asDouble(), y0 = knots.get(i - 1).get(1).asDouble();
            return y0 + (y1 - y0) * (x - x0) / (x1 - x0);
        }
        return knots.get(knots.size() - 1).get(1).asDouble();
    }

    static int cheapest(JsonNode policy, double[] corrected, JsonNode fields) {
        JsonNode costs = policy.get("rule").get("costs");
        double[] expected = each(policy.get("rule").get("actions").size(), a ->
                Arrays.stream(each(corrected.length, k -> cost(costs, a, k, fields) * corrected[k]
                        * (k == 0 ? policy.get("caution").asDouble() : 1))).sum());
        if (expected.length == 2 && corrected.length == 2) return expected[1] <= expected[0] ? 1 : 0;
        return IntStream.range(0, expected.length).reduce((a, b) -> expected[b] < expected[a] ? b : a).getAsInt();
    }

    static double cost(JsonNode costs, int action, int k, JsonNode fields) {
        if (costs.isNull()) return action == k ? 0 : 1;
        double cost = costs.get("constant").get(action).get(k).asDouble();
        for (var field : costs.get("by_field").properties()) {
            require(fields.path(field.getKey()).isNumber(), "the costs need " + field.getKey());
            cost += fields.get(field.getKey()).asDouble() * field.getValue().get(action).get(k).asDouble();
        }
        return cost;
    }

    static double[] softmax(double[] z) {
        double top = Arrays.stream(z).max().getAsDouble();
        return normalise(each(z.length, k -> Math.exp(z[k] - top)));
    }

    static double[] normalise(double[] values) {
        double total = Arrays.stream(values).sum();
        return each(values.length, k -> values[k] / total);
    }

    static double[] each(int size, IntToDoubleFunction value) {
        return IntStream.range(0, size).mapToDouble(value).toArray();
    }

    static void require(boolean valid, String fault) {
        if (!valid) throw new IllegalArgumentException(fault);
    }

    // The rest only checks the vectors.

    public static void main(String[] files) throws Exception {
        int passed = 0, failed = 0;
        for (String file : files)
            for (JsonNode vector : new ObjectMapper().readTree(new File(file)))
                for (JsonNode event : vector.get("events")) {
                    boolean right = agrees(vector.get("policy"), event);
                    if (right) passed++; else failed++;
                    if (!right) System.out.println("wrong: " + vector.get("name") + " " + event);
                }
        System.out.println(passed + " passed, " + failed + " failed");
        System.exit(failed == 0 ? 0 : 1);
    }

    static boolean agrees(JsonNode policy, JsonNode event) {
        JsonNode scores = event.get("scores");
        try {
            Outcome got = apply(policy, each(scores.size(), k -> scores.get(k).asDouble()), event.path("fields"));
            if (event.has("audit")) {
                double chance = auditProbability(policy.get("rule").get("audit"), got.calibrated);
                long hash = Long.parseUnsignedLong(event.get("id_hash").asText(), 16);
                if (Math.abs(chance - event.get("audit_probability").asDouble()) > 1e-7) return false;
                if (audited(hash, chance) != event.get("audit").asBoolean()) return false;
            }
            return got.decision.equals(event.get("decision"))
                    && close(got.calibrated, event.get("calibrated"))
                    && close(got.corrected, event.get("corrected"));
        } catch (IllegalArgumentException fault) {
            return event.has("rejected");
        }
    }

    static boolean close(double[] got, JsonNode wanted) {
        return IntStream.range(0, got.length).allMatch(k -> Math.abs(got[k] - wanted.get(k).asDouble()) <= 1e-9);
    }
}
