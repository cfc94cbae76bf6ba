/** A handler that serves exactly `perSecond` requests a second, and queues the rest or, past `maxQueueMs`, sheds them. */
export function knownCapacity(perSecond, maxQueueMs = Infinity) {
  let freeAt = 0;
  return (_request, response) => {
    const now = performance.now();
    if (freeAt - now > maxQueueMs) return void response.writeHead(503).end();
    freeAt = Math.max(freeAt, now) + 1000 / perSecond;
    setTimeout(() => response.end(), freeAt - now);
  };
}
