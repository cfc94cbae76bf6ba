// One contender's process. It sets up once, then answers each message with one measurement.
const [suiteName, name, settings] = process.argv.slice(2);
const suite = await import(`../suites/${suiteName}.js`);
const measure = await suite.prepare(name, JSON.parse(settings));
process.on("message", async (message) => process.send({ figure: await measure(message) }));
// Ending by `exit` also ends the servers that it has started.
for (const event of ["disconnect", "SIGTERM"]) process.on(event, () => process.exit());
process.send({});
