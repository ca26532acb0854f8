// An OpenID provider on loopback, with the one client `apps`. Any password is right, and only `ada` is staff.
// Usage: node provider.js PORT TOKEN_SECONDS REDIRECT_URL...
import Provider from "oidc-provider";

const [port, tokenSeconds, ...redirectUrls] = process.argv.slice(2);

const provider = new Provider(`http://127.0.0.1:${port}`, {
  clients: [
    {
      client_id: "apps",
      client_secret: "a secret of the client",
      grant_types: ["authorization_code", "refresh_token", "client_credentials"],
      redirect_uris: redirectUrls,
    },
  ],
  claims: { openid: ["sub"], email: ["email", "email_verified"], profile: ["groups"] },
  findAccount: (_context, name) => ({
    accountId: name,
    claims: () => ({
      sub: name,
      email: `${name}@example.com`,
      email_verified: true,
      groups: name === "ada" ? ["staff"] : ["guests"],
    }),
  }),
  features: {
    clientCredentials: { enabled: true },
    resourceIndicators: {
      getResourceServerInfo: (_context, audience) => ({ audience, scope: "read", accessTokenFormat: "jwt" }),
    },
  },
  pkce: { required: () => true },
  issueRefreshToken: () => true,
  rotateRefreshToken: true,
  ttl: { AccessToken: Number(tokenSeconds), IdToken: Number(tokenSeconds) },
});

provider.on("grant.success", (context) => console.log(`granted ${context.oidc.params.grant_type}`));
provider.listen(Number(port), "127.0.0.1");
