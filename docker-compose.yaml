# Airflow, PostgreSQL and a Spark cluster on one machine; see docs/deployment.md.
#
#   deploy/new-secrets
#   docker compose --profile demo up --build --wait

name: kafka-audit

x-healthcheck-defaults: &healthcheck-defaults
  interval: 10s
  timeout: 30s
  retries: 6
  start_period: 3m

# One image, so that Spark's client and servers have one version, and the store's files one owner.
x-kafka-audit: &kafka-audit
  build: {context: ., dockerfile: deploy/Dockerfile}
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  # Unlike the default driver, this one rotates logs.
  logging: {driver: local}

x-airflow: &airflow
  <<: *kafka-audit
  environment: &airflow-environment
    AIRFLOW__API__BASE_URL: http://127.0.0.1:${AIRFLOW_PORT:-8080}
    AIRFLOW__API__SECRET_KEY: ${AIRFLOW_SECRET_KEY:?run deploy/new-secrets}
    AIRFLOW__API_AUTH__JWT_SECRET: ${AIRFLOW_JWT_SECRET:?run deploy/new-secrets}
    AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION: "false"
    AIRFLOW__CORE__DAGS_FOLDER: /srv/dags
    AIRFLOW__CORE__EXECUTION_API_SERVER_URL: http://airflow-api-server:8080/execution/
    AIRFLOW__CORE__EXECUTOR: LocalExecutor
    AIRFLOW__CORE__FERNET_KEY: ${AIRFLOW_FERNET_KEY:?run deploy/new-secrets}
    AIRFLOW__CORE__LOAD_EXAMPLES: "false"
    AIRFLOW__CORE__PARALLELISM: "4"
    AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE: ~/passwords.json
    AIRFLOW__CORE__TEST_CONNECTION: Enabled
    AIRFLOW__DATABASE__SQL_ALCHEMY_CONN: postgresql+psycopg://airflow:${AIRFLOW_DATABASE_PASSWORD:?run deploy/new-secrets}@postgres-db:5432/airflow
    AIRFLOW__LOGGING__BASE_LOG_FOLDER: /srv/logs
    AIRFLOW__SCHEDULER__MP_FORKSERVER_PRELOAD: kafka_audit_airflow.preload
    AIRFLOW__SCHEDULER__MP_START_METHOD: forkserver
    KAFKA_AUDIT_CONFIG: /srv/config/kafka-audit.yaml
    KAFKA_AUDIT_LEDGER_URL: postgresql://kafka_audit:${LEDGER_PASSWORD:?run deploy/new-secrets}@postgres-db:5432/kafka_audit
    KAFKA_AUDIT_SLACK_WEBHOOK_URL: ${SLACK_WEBHOOK_URL:-}
    KAFKA_AUDIT_SPARK_URL: sc://spark-connect:15002
    KAFKA_AUDIT_STORE: /srv/store
  volumes:
    - ${CONFIG_FOLDER:-./deploy/demo}:/srv/config:ro
    - ./dags:/srv/dags:ro
    - airflow-logs:/srv/logs
    - store:/srv/store

x-kafka: &kafka
  image: apache/kafka:3.9.2
  profiles: [demo]
  init: true
  environment:
    KAFKA_HEAP_OPTS: -Xmx256m
  volumes:
    - ./deploy/demo:/srv/demo:ro

x-broker: &broker
  <<: *kafka
  # A broker exits if the registration of its previous run has not yet expired.
  restart: on-failure
  expose: [9092]
  depends_on:
    demo-zookeeper: {condition: service_healthy}
  healthcheck:
    <<: *healthcheck-defaults
    test: [CMD, bash, -c, ": </dev/tcp/localhost/9092"]

services:
  postgres-db:
    image: postgres:17.6-bookworm
    restart: unless-stopped
    environment:
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run deploy/new-secrets}
      AIRFLOW_DATABASE_PASSWORD: ${AIRFLOW_DATABASE_PASSWORD:?run deploy/new-secrets}
      LEDGER_PASSWORD: ${LEDGER_PASSWORD:?run deploy/new-secrets}
    expose: [5432]
    volumes:
      - ./deploy/databases.sql:/docker-entrypoint-initdb.d/databases.sql:ro
      - postgres-data:/var/lib/postgresql/data
    healthcheck:
      <<: *healthcheck-defaults
      # Over TCP, because the server that runs the init script listens only on its socket.
      test: [CMD, pg_isready, -h, postgres-db, -p, "5432"]

  airflow-migrate:
    <<: *airflow
    command: [airflow, db, migrate]
    restart: "no"
    depends_on:
      postgres-db: {condition: service_healthy}

  airflow-api-server:
    <<: *airflow
    # Airflow would otherwise generate a password, and print it in its log.
    command:
      - sh
      - -c
      - >-
        printf '{"admin": "%s"}' "$$ADMIN_PASSWORD" > ~/passwords.json &&
        exec airflow api-server --host 0.0.0.0 --port 8080
    environment:
      <<: *airflow-environment
      ADMIN_PASSWORD: ${AIRFLOW_ADMIN_PASSWORD:?run deploy/new-secrets}
    ports: ["127.0.0.1:${AIRFLOW_PORT:-8080}:8080"]
    depends_on:
      airflow-migrate: {condition: service_completed_successfully}
    healthcheck:
      <<: *healthcheck-defaults
      test: [CMD, curl, -fsS, --noproxy, "*", "http://localhost:8080/api/v2/version"]

  airflow-dag-processor:
    <<: *airflow
    command: [airflow, dag-processor]
    depends_on:
      airflow-migrate: {condition: service_completed_successfully}
    healthcheck:
      <<: *healthcheck-defaults
      interval: 1m
      test: [CMD, airflow, jobs, check, --job-type, DagProcessorJob, --local]

  # Runs the tasks too. It starts last, or the first audit would be `unknown`.
  airflow-scheduler:
    <<: *airflow
    command: [airflow, scheduler, --skip-serve-logs]
    depends_on:
      airflow-api-server: {condition: service_healthy}
      spark-connect: {condition: service_healthy}
      demo-topic: {condition: service_completed_successfully, required: false}
    healthcheck:
      <<: *healthcheck-defaults
      interval: 1m
      test: [CMD, airflow, jobs, check, --job-type, SchedulerJob, --local]

  # Spark runs any submitted code without authentication: publish none of its ports.
  spark-master:
    <<: *kafka-audit
    command: spark-class org.apache.spark.deploy.master.Master --host spark-master --port 7077 --webui-port 8090
    environment:
      SPARK_MASTER_OPTS: -Dspark.master.rest.enabled=false
    expose: [7077, 8090]
    healthcheck:
      <<: *healthcheck-defaults
      test: [CMD, curl, -fsS, --noproxy, "*", "http://localhost:8090/json/"]

  spark-worker:
    <<: *kafka-audit
    command: >-
      spark-class org.apache.spark.deploy.worker.Worker spark://spark-master:7077
      --cores 2 --memory 4g --webui-port 8091 --work-dir work
    environment:
      SPARK_WORKER_OPTS: -Dspark.worker.cleanup.enabled=true
    deploy: {replicas: 2}
    expose: [8091]
    volumes:
      - store:/srv/store
    depends_on:
      spark-master: {condition: service_healthy}
    healthcheck:
      <<: *healthcheck-defaults
      test: [CMD, curl, -fsS, --noproxy, "*", "http://localhost:8091/json/"]

  # Stays up with its executors, so that no audit waits for a JVM.
  spark-connect:
    <<: *kafka-audit
    command: >-
      spark-submit --master spark://spark-master:7077 --name kafka-audit-connect
      --properties-file /srv/spark-connect.conf
      --class org.apache.spark.sql.connect.service.SparkConnectServer
    expose: [15002]
    volumes:
      - ./deploy/spark-connect.conf:/srv/spark-connect.conf:ro
      - store:/srv/store
    depends_on:
      spark-master: {condition: service_healthy, restart: true}
      spark-worker: {condition: service_healthy}
    healthcheck:
      <<: *healthcheck-defaults
      test: [CMD, bash, -c, ": </dev/tcp/localhost/15002"]

  demo-zookeeper:
    <<: *kafka
    command: /opt/kafka/bin/zookeeper-server-start.sh /srv/demo/zoo.cfg
    expose: [2181]
    healthcheck:
      <<: *healthcheck-defaults
      test: [CMD, bash, -c, ": </dev/tcp/localhost/2181"]

  demo-kafka-1:
    <<: *broker
    command: >-
      /opt/kafka/bin/kafka-server-start.sh /srv/demo/broker.properties
      --override broker.id=1 --override advertised.listeners=PLAINTEXT://demo-kafka-1:9092

  demo-kafka-2:
    <<: *broker
    command: >-
      /opt/kafka/bin/kafka-server-start.sh /srv/demo/broker.properties
      --override broker.id=2 --override advertised.listeners=PLAINTEXT://demo-kafka-2:9092

  demo-kafka-3:
    <<: *broker
    command: >-
      /opt/kafka/bin/kafka-server-start.sh /srv/demo/broker.properties
      --override broker.id=3 --override advertised.listeners=PLAINTEXT://demo-kafka-3:9092

  demo-topic:
    <<: *kafka
    command: >-
      /opt/kafka/bin/kafka-topics.sh --bootstrap-server demo-kafka-1:9092
      --create --if-not-exists --topic orders --partitions 6 --replication-factor 3
    # A broker listens a moment before it registers.
    restart: on-failure:5
    depends_on:
      demo-kafka-1: {condition: service_healthy}
      demo-kafka-2: {condition: service_healthy}
      demo-kafka-3: {condition: service_healthy}

volumes:
  airflow-logs:
  postgres-data:
  store:
