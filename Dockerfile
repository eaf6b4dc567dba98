FROM node:26-bookworm-slim AS build
WORKDIR /app
COPY package.json package-lock.json ./
RUN npm ci --ignore-scripts
COPY . .
RUN npm run build && npm prune --omit=dev --ignore-scripts

# The image has no Postgres or Redis: give it EARMARK_DATABASE_URL and EARMARK_REDIS_URL.
FROM node:26-bookworm-slim
ENV NODE_ENV=production
WORKDIR /app
COPY --from=build /app/package.json ./
COPY --from=build /app/node_modules node_modules
COPY --from=build /app/dist dist
COPY --from=build /app/lua lua
COPY --from=build /app/migrations migrations
RUN ln -s /app/dist/apps/cli/src/main.js /usr/local/bin/earmark
USER node
WORKDIR /home/node
EXPOSE 7070
ENTRYPOINT ["earmark"]
CMD ["serve", "--host", "0.0.0.0"]
