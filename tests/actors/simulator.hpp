#pragma once

// The real protocols without CAF or sockets: on one thread, by a made-up clock, under one seed.

#include <deque>
#include <map>
#include <memory>
#include <string>
#include <vector>
#include <weft/site.hpp>

#include "actors/driver/driver.hpp"
#include "actors/node/jobs/counters.hpp"
#include "runtime/autograd/usage_log.hpp"

namespace weft::test {

/// Seeded choices that are the same with every standard library.
class Dice {
 public:
  explicit Dice(std::uint64_t seed) : state_(seed) {}

  std::uint64_t next();
  std::size_t below(std::size_t bound) { return next() % bound; }
  bool one_in(std::size_t chances) { return below(chances) == 0; }
  /// Up to `longest`, and as likely to be in one of the twelve octaves below it as in another.
  std::chrono::nanoseconds duration(std::chrono::nanoseconds longest);

  template <class T>
  const T& pick(const std::vector<T>& choices) {
    return choices[below(choices.size())];
  }

 private:
  std::uint64_t state_;
};

/// Each mailbox, and each direction of a link, keeps its order and has its own seeded delays.
/// Parties go by their names. Time passes only in the calls that say so, and while a driver waits.
class Simulator final : public actors::Environment, private actors::Executor {
 public:
  using Span = std::chrono::nanoseconds;

  static constexpr actors::DriverTimeouts timeouts{std::chrono::seconds(10), std::chrono::hours(1)};

  /// What becomes of one node's attempts to dial another.
  enum class Dialling : std::uint8_t { works, is_refused, outlasts_the_timeout };

  /// What has been sent over links.
  struct Tally {
    std::size_t messages = 0;
    std::size_t lost = 0;
    std::size_t with_tensors_to_drivers = 0;
    std::size_t with_tensors_between_nodes = 0;
    std::map<std::string, std::size_t> tensor_bytes_from;
  };

  explicit Simulator(std::uint64_t seed) : dice_(seed) {}
  /// Tensors on its nodes must be gone by then.
  ~Simulator() override;

  std::shared_ptr<actors::NodeCounters> add_node(const SiteConfig& config);
  actors::Driver& add_driver(const std::string& name);
  const std::shared_ptr<actors::Router>& router(const std::string& name) const;
  /// Links two parties at once. Returns a's number for b.
  actors::Peer connect(const std::string& a, const std::string& b);
  /// Connects, and returns the node's CPU.
  Place reach(const std::string& driver, const std::string& node);

  /// Packets in flight may be lost, and each end notices in its own time. Returns whether there was
  /// a link.
  bool cut(const std::string& a, const std::string& b);
  /// Cuts all its links, and stops it.
  void kill(const std::string& name);
  void set_dialling(const std::string& listener, Dialling how) { dialling_[listener] = how; }
  /// A paused actor's mail piles up.
  void pause(const std::string& name, actors::ActorId id, bool paused = true);
  void after(Span delay, std::function<void()> action);

  /// Lets that much time pass.
  void pass(Span duration);
  /// Lets time pass until nothing but timers is pending.
  void settle();

  const Tally& tally() const { return tally_; }
  /// Those of a party that have not stopped.
  std::size_t actor_count(const std::string& name) const;

  actors::Time now() const override { return now_; }
  void start(const std::shared_ptr<actors::Router>& router, actors::ActorId id,
             std::unique_ptr<actors::Protocol> protocol, actors::ThreadPool pool) override;
  void link(const std::shared_ptr<actors::Router>& node, const std::string& name,
            const std::string& address, std::function<void(std::string)> done) override;
  /// Throws a std::logic_error if it would wait for ever.
  void wait(std::unique_lock<std::mutex>& lock, std::condition_variable& changed,
            actors::Time deadline) override;

 private:
  class Line;
  struct Seat;
  class Inbox;
  class Wire;
  struct Event {
    std::function<void()> action;
    bool is_timer = false;
  };

  std::unique_ptr<actors::Mailbox> host(std::unique_ptr<actors::Actor> actor,
                                        actors::ThreadPool pool) override;
  void schedule(actors::Time time, Event event);
  /// Runs the next event if it is due by `limit`, and returns whether it was.
  bool step(actors::Time limit);
  void serve(Seat& seat);
  void set_alarm(Seat& seat);

  Dice dice_;
  actors::Time now_;
  std::multimap<actors::Time, Event> events_;
  std::size_t pending_ = 0;  ///< The events that are not timers.
  Tally tally_;
  std::map<std::string, std::shared_ptr<actors::Router>> routers_;
  std::map<std::string, actors::Driver> drivers_;
  std::map<std::string, Dialling> dialling_;
  std::vector<std::shared_ptr<Seat>> seats_;
  std::vector<std::shared_ptr<Wire>> wires_;
  std::shared_ptr<detail::UsageLog> usage_ = std::make_shared<detail::UsageLog>();
};

}  // namespace weft::test
