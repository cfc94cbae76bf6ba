import { Client, credentials, Metadata } from "@grpc/grpc-js";
import protobuf from "protobufjs";
import { onTestFinished } from "vitest";
import { METHOD_PATH, messageTypes } from "../../build/service/envoy/messages.js";
import { startService } from "../support/service.js";

const types = messageTypes(protobuf);
const same = (bytes) => bytes;

export const encode = (request) => Buffer.from(types.request.encode(request).finish());
export const decode = (bytes) => types.response.toObject(types.response.decode(bytes), { longs: Number });

export const descriptor = (entries, more = {}) => ({
  entries: Object.entries(entries).map(([key, value]) => ({ key, value })),
  ...more,
});

/** Runs the service with a gRPC port, and connects to that on loopback. */
export async function startGrpc(policy, args = [], admin = true) {
  const service = await startService(policy, { args: ["--grpc-port", "0", ...args], admin });
  const grpcPort = Number(new URL(service.facts.grpcUrl).port);
  const client = new Client(`127.0.0.1:${grpcPort}`, credentials.createInsecure(), {
    "grpc.enable_http_proxy": 0,
  });
  onTestFinished(() => client.close());
  const exchange = (bytes, token) =>
    new Promise((resolve, reject) => {
      const metadata = new Metadata();
      if (token) metadata.set("authorization", `Bearer ${token}`);
      client.makeUnaryRequest(METHOD_PATH, same, same, bytes, metadata, (error, answer) =>
        error ? reject(error) : resolve(answer),
      );
    });
  const ask = async (descriptors, { token, ...more } = {}) =>
    decode(await exchange(encode({ domain: "shop", descriptors: [descriptors].flat(), ...more }), token));
  /** The overall codes of calls made one after another. */
  const codes = async (...calls) => {
    const found = [];
    for (const descriptors of calls) found.push((await ask(descriptors)).overallCode);
    return found;
  };
  return { ...service, grpcPort, exchange, ask, codes };
}
