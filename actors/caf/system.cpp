#include "actors/caf/system.hpp"

#include <atomic>
#include <caf/actor_system.hpp>
#include <caf/actor_system_config.hpp>
#include <caf/io/middleman.hpp>
#include <caf/scheduler/abstract_coordinator.hpp>
#include <caf/send.hpp>
#include <caf/typed_event_based_actor.hpp>
#include <thread>
#include <utility>

#include "actors/caf/signals.hpp"
#include "monitoring/instruments.hpp"

namespace weft::actors {
namespace {

constexpr int messaging_threads = 2;

using HostHandle =
    caf::typed_actor<caf::reacts_to<Delivery>, caf::reacts_to<Wake>, caf::reacts_to<Close>>;

bool is_socket_thread(const caf::io::network::multiplexer& sockets) {
  return std::this_thread::get_id() == sockets.thread_id();
}

/// The CAF actor around any protocol.
class Host final : public HostHandle::base {
 public:
  Host(caf::actor_config& config, std::unique_ptr<Actor> actor, ThreadPool pool,
       const caf::io::network::multiplexer* sockets)
      : HostHandle::base(config),
        queued(series(monitoring::Metric::queued_messages,
                      pool == ThreadPool::compute ? "compute" : "messaging")),
        actor_(std::move(actor)),
        sockets_(*sockets) {}

  behavior_type make_behavior() override {
    return {
        [this](Delivery& delivery) {
          queued.add(-1);
          if (!delivery.is_brief) --slow_messages;
          actor_->deliver(delivery.from, std::move(delivery.packet));
          alarm_.set(*this, actor_->next_deadline());
        },
        [this](const Wake& wake) {
          alarm_.rang(wake);
          // A tick may take long, so it never runs on the socket thread. If it is skipped here, the
          // alarm fires again at once.
          if (!is_socket_thread(sockets_)) actor_->tick();
          alarm_.set(*this, actor_->next_deadline());
        },
        [this](const Close& close) {
          actor_->stop(close.reason);
          actor_.reset();
          quit();
        },
    };
  }

  monitoring::Series& queued;
  /// How many messages in the mailbox are not known to be quick to handle (see is_brief()).
  std::atomic<int> slow_messages = 0;

 private:
  std::unique_ptr<Actor> actor_;
  const caf::io::network::multiplexer& sockets_;
  Alarm alarm_;
};

/// Runs an idle actor directly on the socket thread, for a brief message (see is_brief()) that this
/// thread has sent. Waking another thread, and being woken by it, would take longer than the work.
/// CAF polls the sockets between any two inline runs.
class InlineExecutor final : public caf::execution_unit {
 public:
  explicit InlineExecutor(caf::actor_system& messaging)
      : caf::execution_unit(&messaging), sockets(messaging.middleman().backend()) {}

  void exec_later(caf::resumable* job) override {
    sockets.post([this, job] { run(static_cast<Host&>(*job)); });
  }

  caf::io::network::multiplexer& sockets;

 private:
  using Clock = std::chrono::steady_clock;

  /// How long to busy-poll after an inline run. The next message usually comes soon, and a core
  /// that has gone to sleep is slow to wake.
  static constexpr Duration busy_poll_time{1};
  /// If a yield takes this long, other programs want the core, and a sleeping thread would be
  /// scheduled sooner. Busy-polling then pauses for `contention_backoff`.
  static constexpr Duration contended_yield_time{2};
  static constexpr Duration contention_backoff{50};

  void run(Host& host) {
    caf::resumable* const job = &host;
    if (host.slow_messages > 0) return host.home_system().scheduler().enqueue(job);
    if (job->resume(host.home_system().dummy_execution_unit(), 1) == caf::resumable::resume_later) {
      exec_later(job);
    } else {
      intrusive_ptr_release(job);
    }
    last_run_ = Clock::now();
    idle_turns_ = 0;
    if (last_run_ > backoff_until_ && !std::exchange(is_polling_, true)) busy_poll();
  }

  /// Busy-polls by posting itself again: while anything is posted, CAF polls the sockets and does
  /// not block on them.
  void busy_poll() {
    sockets.post([this] {
      const Time before = Clock::now();
      // Do not yield at first: what an inline run has sent is written in the next turn of the loop.
      if (++idle_turns_ > 2) std::this_thread::yield();
      const Time now = Clock::now();
      if (now - before > contended_yield_time) backoff_until_ = now + contention_backoff;
      is_polling_ = now < last_run_ + busy_poll_time;
      if (is_polling_) busy_poll();
    });
  }

  Time last_run_;
  Time backoff_until_;
  int idle_turns_ = 0;
  bool is_polling_ = false;
};

class HostMailbox final : public Mailbox {
 public:
  HostMailbox(HostHandle handle, InlineExecutor& inline_executor)
      : handle_(std::move(handle)),
        host_(*caf::actor_cast<Host*>(handle_)),
        inline_executor_(inline_executor) {}

  // Without an execution unit, the receiver runs on its own system, whichever thread sends.
  void post(Peer from, Packet packet) override {
    const bool brief = is_socket_thread(inline_executor_.sockets) && is_brief(packet);
    if (!brief) ++host_.slow_messages;
    host_.queued.add(1);
    host_.enqueue(caf::make_mailbox_element(nullptr, caf::make_message_id(), {},
                                            Delivery{from, std::move(packet), brief}),
                  brief ? &inline_executor_ : nullptr);
  }

  void close(const std::string& reason) override {
    ++host_.slow_messages;
    caf::anon_send(handle_, Close{reason});
  }

 private:
  HostHandle handle_;
  Host& host_;
  InlineExecutor& inline_executor_;
};

/// Never parsed, so CAF reads neither its configuration file nor the command line.
struct Config : caf::actor_system_config {
  Config(ThreadPool pool, int threads) {
    // Work stealing polls while it is idle, and answers more slowly.
    set("scheduler.policy", caf::atom("sharing"));
    set("scheduler.max-threads", threads);
    set("logger.verbosity", caf::atom("quiet"));
    if (pool == ThreadPool::compute) {
      // Nodes take turns at the threads.
      set("scheduler.max-throughput", 1);
    } else {
      load<caf::io::middleman>();
      set("middleman.workers", 0);
    }
  }
};

}  // namespace

struct System::ThreadPools {
  explicit ThreadPools(int threads) : compute_config(ThreadPool::compute, threads) {
    inline_executor.emplace(messaging);
  }

  Config messaging_config{ThreadPool::messaging, messaging_threads};
  Config compute_config;
  std::optional<InlineExecutor> inline_executor;  ///< It must outlive the actors of both systems.
  caf::actor_system messaging{messaging_config};
  caf::actor_system compute{compute_config};
};

System::System(int compute_threads) : pools_(std::make_unique<ThreadPools>(compute_threads)) {
  detach_thread_from_logger();
}

System::~System() = default;

Time System::now() const {
  return std::chrono::steady_clock::now();
}

caf::actor_system& System::messaging() {
  return pools_->messaging;
}

std::unique_ptr<Mailbox> System::host(std::unique_ptr<Actor> actor, ThreadPool pool) {
  caf::actor_system& system = pool == ThreadPool::compute ? pools_->compute : pools_->messaging;
  HostHandle host =
      system.spawn<Host, caf::lazy_init>(std::move(actor), pool, &pools_->inline_executor->sockets);
  detach_thread_from_logger();
  return std::make_unique<HostMailbox>(std::move(host), *pools_->inline_executor);
}

void detach_thread_from_logger() {
  caf::logger::set_current_actor_system(nullptr);
}

}  // namespace weft::actors
