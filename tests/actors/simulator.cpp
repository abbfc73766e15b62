#include "tests/actors/simulator.hpp"

#include <algorithm>
#include <stdexcept>

#include "actors/node/assemble.hpp"
#include "runtime/tensor/context.hpp"

namespace weft::test {
namespace {

using namespace actors;
using namespace std::chrono_literals;

constexpr auto longest_in_a_mailbox = 4ms;
constexpr auto longest_on_a_link = 20ms;
constexpr auto longest_to_notice_a_loss = 2s;

}  // namespace

// SplitMix64.
std::uint64_t Dice::next() {
  std::uint64_t x = state_ += 0x9e3779b97f4a7c15;
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

std::chrono::nanoseconds Dice::duration(std::chrono::nanoseconds longest) {
  const auto bound = static_cast<std::size_t>(longest.count()) >> below(12);
  return std::chrono::nanoseconds(1 + below(bound + 1));
}

/// Gives times of arrival that keep the order of sending. It has dice of its own, so that the order
/// in which an actor writes to several lines, which may follow a random ticket, changes nothing.
class Simulator::Line {
 public:
  Line(Dice& dice, Span longest)
      : dice_(dice.next()), longest_(longest), usual_(dice_.duration(longest)) {}

  Time arrival(Time now) {
    return last_ = std::max(last_, now) + dice_.duration(dice_.one_in(8) ? longest_ : usual_);
  }

 private:
  Dice dice_;
  Span longest_;
  Span usual_;
  Time last_;
};

struct Simulator::Seat {
  std::string router;
  ActorId id = 0;
  Line line;
  std::unique_ptr<Actor> actor;
  std::deque<std::function<void()>> mail;  ///< What has arrived.
  bool paused = false;
  Time alarm = never;
};

class Simulator::Inbox final : public Mailbox {
 public:
  Inbox(Simulator& simulator, Seat& seat) : simulator_(simulator), seat_(seat) {}

  void post(Peer from, Packet packet) override {
    queue([&seat = seat_, from, packet = std::move(packet)]() mutable {
      seat.actor->deliver(from, std::move(packet));
    });
  }
  void close(const std::string& reason) override {
    queue([&seat = seat_, reason] { std::exchange(seat.actor, nullptr)->stop(reason); });
  }

 private:
  void queue(std::function<void()> letter) {
    auto arrive = [&simulator = simulator_, &seat = seat_, letter = std::move(letter)]() mutable {
      seat.mail.push_back(std::move(letter));
      simulator.serve(seat);
    };
    simulator_.schedule(seat_.line.arrival(simulator_.now_), {std::move(arrive)});
  }

  Simulator& simulator_;
  Seat& seat_;
};

/// One direction of a link.
class Simulator::Wire final : public Connection {
 public:
  Wire(Simulator& simulator, Router& sender, Router& receiver)
      : from(sender),
        to(receiver),
        simulator_(simulator),
        line_(simulator.dice_, longest_on_a_link) {}

  void send(Packet packet) override {
    Tally& tally = simulator_.tally_;
    ++tally.messages;
    tally.tensor_bytes_from[from.identity().name] += bytes_of(packet.arrays);
    if (!packet.arrays.empty() && from.identity().role == Role::node) {
      ++(to.identity().role == Role::node ? tally.with_tensors_between_nodes
                                          : tally.with_tensors_to_drivers);
    }
    auto arrive = [this, &tally, sent = open_, packet = std::move(packet)]() mutable {
      if (sent && simulator_.now_ <= deaf_at_) return to.arrive(known_as, std::move(packet));
      ++tally.lost;
    };
    simulator_.schedule(line_.arrival(simulator_.now_), {std::move(arrive)});
  }

  void close(const std::string& reason) override {
    if (std::exchange(open_, false)) hang_up(line_.arrival(simulator_.now_), reason);
  }

  /// Returns whether it was open.
  bool cut(const std::string& reason) {
    if (!std::exchange(open_, false)) return false;
    deaf_at_ = simulator_.now_ + simulator_.dice_.duration(longest_on_a_link);
    hang_up(deaf_at_ + simulator_.dice_.duration(longest_to_notice_a_loss), reason);
    return true;
  }

  Router& from;
  Router& to;
  Peer known_as = itself;  ///< The receiver's number for the sender.

 private:
  void hang_up(Time time, const std::string& reason) {
    simulator_.schedule(time, {[this, reason] { to.detach(known_as, reason); }});
  }

  Simulator& simulator_;
  Line line_;
  bool open_ = true;
  Time deaf_at_ = never;
};

Simulator::~Simulator() {
  for (const auto& [name, router] : routers_) router->close("the simulation is over");
  seats_.clear();
}

std::shared_ptr<NodeCounters> Simulator::add_node(const SiteConfig& config) {
  auto counters = std::make_shared<NodeCounters>();
  SiteConfig trusting = config;
  trusting.trust.emplace_back("home");
  routers_[config.name] = assemble_node(trusting, counters, *this).router;
  return counters;
}

Driver& Simulator::add_driver(const std::string& name) {
  routers_[name] = std::make_shared<Router>(Identity{name, Role::driver});
  return drivers_.try_emplace(name, router(name), *this, timeouts).first->second;
}

const std::shared_ptr<Router>& Simulator::router(const std::string& name) const {
  return routers_.at(name);
}

Peer Simulator::connect(const std::string& a, const std::string& b) {
  Router& first = *router(a);
  Router& second = *router(b);
  const auto there = wires_.emplace_back(std::make_shared<Wire>(*this, first, second));
  const auto back = wires_.emplace_back(std::make_shared<Wire>(*this, second, first));
  try {
    there->known_as = second.attach(first.identity(), back);
    return back->known_as = first.attach(second.identity(), there);
  } catch (const Error& error) {
    there->close(error.what());
    back->close(error.what());
    throw;
  }
}

Place Simulator::reach(const std::string& driver, const std::string& node) {
  Contact contact{connect(driver, node), node, "simulated"};
  return {std::make_shared<RemoteHost>(drivers_.at(driver), std::move(contact)), cpu()};
}

bool Simulator::cut(const std::string& a, const std::string& b) {
  bool any = false;
  for (const auto& wire : wires_) {
    if (std::minmax(wire->from.identity().name, wire->to.identity().name) == std::minmax(a, b)) {
      any |= wire->cut("it fell silent");
    }
  }
  return any;
}

void Simulator::kill(const std::string& name) {
  for (const auto& [other, unused] : routers_) cut(name, other);
  router(name)->close("it was killed");
}

void Simulator::pause(const std::string& name, ActorId id, bool paused) {
  for (const auto& seat : seats_) {
    if (seat->router != name || seat->id != id) continue;
    seat->paused = paused;
    after({}, [this, &resumed = *seat] { serve(resumed); });
  }
}

void Simulator::after(Span delay, std::function<void()> action) {
  schedule(now_ + delay, {std::move(action)});
}

void Simulator::pass(Span duration) {
  const Time end = now_ + duration;
  while (step(end)) continue;
  now_ = end;
}

void Simulator::settle() {
  while (pending_ > 0) step(never);
}

std::size_t Simulator::actor_count(const std::string& name) const {
  return std::ranges::count_if(seats_,
                               [&](auto& seat) { return seat->router == name && seat->actor; });
}

void Simulator::start(const std::shared_ptr<Router>& router, ActorId id,
                      std::unique_ptr<Protocol> protocol, ThreadPool pool) {
  seats_.push_back(
      std::make_shared<Seat>(router->identity().name, id, Line(dice_, longest_in_a_mailbox)));
  spawn(router, id, std::move(protocol), pool);
}

void Simulator::link(const std::shared_ptr<Router>& node, const std::string& name,
                     const std::string& /*address*/, std::function<void(std::string)> done) {
  const Dialling how = dialling_[name];
  const Span late = how == Dialling::outlasts_the_timeout ? timeouts.connect : Span();
  after(late + dice_.duration(longest_on_a_link), [=, this, done = std::move(done)] {
    try {
      if (how == Dialling::is_refused) throw Error("the connection was refused");
      connect(node->identity().name, name);
    } catch (const Error& error) {
      return done(error.what());
    }
    done({});
  });
}

void Simulator::wait(std::unique_lock<std::mutex>& lock, std::condition_variable& /*changed*/,
                     Time deadline) {
  if (events_.empty() && deadline == never) throw std::logic_error("a driver waits for ever");
  lock.unlock();
  if (!step(deadline)) now_ = deadline;
  // A real thread may wake up long after it was notified.
  if (dice_.one_in(16)) pass(dice_.duration(longest_on_a_link));
  lock.lock();
}

std::unique_ptr<Mailbox> Simulator::host(std::unique_ptr<Actor> actor, ThreadPool /*lane*/) {
  seats_.back()->actor = std::move(actor);
  return std::make_unique<Inbox>(*this, *seats_.back());
}

void Simulator::schedule(Time time, Event event) {
  if (!event.is_timer) ++pending_;
  events_.emplace(std::max(time, now_), std::move(event));
}

bool Simulator::step(Time limit) {
  if (events_.empty() || events_.begin()->first > limit) return false;
  const auto next = events_.extract(events_.begin());
  now_ = next.key();
  if (!next.mapped().is_timer) --pending_;
  // Actors have threads of their own, and here they borrow one that may be in the midst of
  // backward.
  const detail::Override context(detail::context(), detail::Context());
  const detail::Override usage(detail::UsageLog::current(), usage_);
  next.mapped().action();
  return true;
}

void Simulator::serve(Seat& seat) {
  while (!seat.paused && !seat.mail.empty()) {
    seat.mail.front()();
    seat.mail.pop_front();
  }
  set_alarm(seat);
}

void Simulator::set_alarm(Seat& seat) {
  if (!seat.actor || seat.actor->next_deadline() >= seat.alarm) return;
  seat.alarm = seat.actor->next_deadline();
  const auto ring = [this, &seat, time = seat.alarm] {
    if (seat.alarm != time) return;
    seat.alarm = never;
    if (!seat.actor || seat.paused) return;
    seat.actor->tick();
    set_alarm(seat);
  };
  schedule(seat.alarm, {ring, true});
}

}  // namespace weft::test
