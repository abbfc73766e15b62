# CAF 0.17 has no CMake package.
find_path(WEFT_CAF_INCLUDE_DIR caf/actor_system.hpp REQUIRED)
find_library(WEFT_CAF_CORE caf_core REQUIRED)
find_library(WEFT_CAF_IO caf_io REQUIRED)
find_package(OpenSSL 3 REQUIRED)
find_package(nlohmann_json REQUIRED)

# Each folder depends only on those before it, and only hosting/ knows CAF.
weft_layer(weft_actors
  messages/codec.cpp messages/directory.cpp messages/notices.cpp messages/packet.cpp
  messages/status.cpp messages/streams.cpp messages/training.cpp
  core/actor.cpp core/intake.cpp core/party.cpp
  node/engine.cpp node/exchange.cpp node/jobs.cpp node/masking.cpp node/node.cpp node/served.cpp node/shelf.cpp
  node/store.cpp node/stream.cpp node/streams.cpp node/worker.cpp
  node/admission.cpp node/audit.cpp node/guard.cpp node/lent.cpp node/premises.cpp node/proposal.cpp
  node/any_width.cpp node/approval_files.cpp node/consent.cpp node/model_summary.cpp
  node/failures.cpp node/quota.cpp node/review.cpp node/served_files.cpp
  driver/backward.cpp driver/dispatcher.cpp driver/driver.cpp driver/introductions.cpp
  driver/membership.cpp driver/numbers.cpp driver/reporter.cpp driver/roster.cpp driver/round_metrics.cpp
  driver/rounds.cpp driver/run_identity.cpp driver/scheduler.cpp driver/step_log.cpp
  link/address.cpp link/credentials.cpp link/frames.cpp link/link.cpp link/security.cpp
  link/socket.cpp link/tls.cpp link/x509.cpp
  hosting/brokers.cpp hosting/dialler.cpp hosting/system.cpp
  approvals.cpp authority.cpp cluster.cpp federation.cpp job.cpp join.cpp node.cpp requests.cpp runtime.cpp status.cpp)
target_include_directories(weft_actors SYSTEM PRIVATE ${WEFT_CAF_INCLUDE_DIR})
target_link_libraries(weft_actors
  PUBLIC weft_monitoring
  PRIVATE weft_schema nlohmann_json::nlohmann_json OpenSSL::SSL ${WEFT_CAF_CORE} ${WEFT_CAF_IO})
