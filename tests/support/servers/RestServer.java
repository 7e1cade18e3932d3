import java.net.InetAddress;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import okhttp3.mockwebserver.MockWebServer;
import org.apache.paimon.catalog.Identifier;
import org.apache.paimon.predicate.FieldRef;
import org.apache.paimon.predicate.PredicateBuilder;
import org.apache.paimon.predicate.UpperTransform;
import org.apache.paimon.rest.RESTCatalogServer;
import org.apache.paimon.rest.auth.DLFDefaultSigner;
import org.apache.paimon.rest.auth.DLFOpenApiSigner;
import org.apache.paimon.rest.auth.DLFRequestSigner;
import org.apache.paimon.rest.auth.DLFToken;
import org.apache.paimon.rest.auth.RESTAuthParameter;
import org.apache.paimon.rest.responses.ConfigResponse;
import org.apache.paimon.types.DataTypes;
import org.apache.paimon.types.RowType;

/** Starts Paimon's own REST server. Arguments: port, folder, warehouse, bearer token, DLF key and DLF secret. */
public class RestServer {
    public static void main(String[] args) throws Exception {
        ConfigResponse config = new ConfigResponse(Map.of("prefix", "my prefix"), Map.of());
        RESTCatalogServer catalog = new RESTCatalogServer(args[1], null, config, args[2]);
        PredicateBuilder byId = new PredicateBuilder(RowType.builder().field("id", DataTypes.INT()).build());
        catalog.setRowFilterAuth(Identifier.create("guarded", "filtered"), List.of(byId.equal(0, 1)));
        catalog.setColumnMaskingAuth(
                Identifier.create("guarded", "masked"),
                Map.of("text", new UpperTransform(List.of(new FieldRef(1, "text", DataTypes.STRING())))));
        catalog.addNoPermissionDatabase("forbidden");

        MockWebServer server = new MockWebServer();
        server.setDispatcher(
                catalog.initDispatcher((headers, request) -> Map.of("Authorization", expected(headers, request, args))));
        server.start(InetAddress.getLoopbackAddress(), Integer.parseInt(args[0]));
        Thread.sleep(Long.MAX_VALUE);
    }

    /** What Java would have sent, in the way that the request has chosen and at its time. */
    private static String expected(Map<String, String> headers, RESTAuthParameter request, String[] args) {
        String given = headers.getOrDefault("authorization", "");
        if (!given.startsWith("DLF4") && !given.startsWith("acs ")) {
            return "Bearer " + args[3];
        }
        Map<String, String> signed = new HashMap<>();
        DLFRequestSigner signer = given.startsWith("DLF4") ? new DLFDefaultSigner("cn-test") : new DLFOpenApiSigner();
        String token = headers.getOrDefault("x-dlf-security-token", headers.get("x-acs-security-token"));
        signer.signHeaders(request.data(), java.time.Instant.now(), token, "").forEach(
                (name, own) -> signed.put(name, name.matches("(?i).*(date|nonce)") ? headers.get(name.toLowerCase()) : own));
        try {
            return signer.authorization(request, new DLFToken(args[4], args[5], token, null), "", signed);
        } catch (Exception error) {
            throw new RuntimeException(error);
        }
    }
}
