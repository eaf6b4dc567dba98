import { randomUUID } from 'node:crypto';
import { GenericContainer, Wait } from 'testcontainers';
import { freePort } from '#stack/address';

/** The same images as docker-compose.yml. */
const IMAGES = { postgres: 'postgres:17', redis: 'redis:7.4', kafka: 'apache/kafka:4.4.0' };

export async function startContainers() {
  const password = randomUUID();
  // Kafka tells clients where to connect, so its port must be known before it starts.
  const kafkaPort = await freePort();
  const [postgres, redis, kafka] = await Promise.all([
    new GenericContainer(IMAGES.postgres)
      .withEnvironment({
        POSTGRES_USER: 'earmark',
        POSTGRES_PASSWORD: password,
        POSTGRES_INITDB_ARGS: '--encoding=UTF8 --locale=C',
      })
      .withCommand(['postgres', '-c', 'max_connections=300', '-c', 'jit=off'])
      .withExposedPorts(5432)
      // The image starts the server once to set it up, and then again.
      .withWaitStrategy(Wait.forLogMessage(/ready to accept connections/, 2))
      .start(),
    new GenericContainer(IMAGES.redis)
      .withCommand(['redis-server', '--save', '', '--requirepass', password])
      .withExposedPorts(6379)
      .start(),
    new GenericContainer(IMAGES.kafka)
      .withEnvironment({
        KAFKA_NODE_ID: '1',
        KAFKA_PROCESS_ROLES: 'broker,controller',
        KAFKA_LISTENERS: 'CLIENT://:9092,CONTROLLER://:9093,BROKER://:9094',
        KAFKA_ADVERTISED_LISTENERS: `CLIENT://127.0.0.1:${kafkaPort},BROKER://localhost:9094`,
        KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: 'CLIENT:PLAINTEXT,CONTROLLER:PLAINTEXT,BROKER:PLAINTEXT',
        KAFKA_INTER_BROKER_LISTENER_NAME: 'BROKER',
        KAFKA_CONTROLLER_LISTENER_NAMES: 'CONTROLLER',
        KAFKA_CONTROLLER_QUORUM_VOTERS: '1@localhost:9093',
        KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: '1',
        KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: '0',
        KAFKA_NUM_PARTITIONS: '4',
      })
      .withExposedPorts({ container: 9092, host: kafkaPort })
      .withWaitStrategy(Wait.forLogMessage(/Kafka Server started/))
      .start(),
  ]);
  return {
    servers: {
      databaseUrl: `postgresql://earmark:${password}@${postgres.getHost()}:${postgres.getMappedPort(5432)}/postgres`,
      redisUrl: `redis://:${password}@${redis.getHost()}:${redis.getMappedPort(6379)}`,
      kafkaBrokers: [`127.0.0.1:${kafkaPort}`],
    },
    async stop() {
      await Promise.all([postgres.stop(), redis.stop(), kafka.stop()]);
    },
  };
}
