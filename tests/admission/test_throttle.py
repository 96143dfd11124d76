from hpcnode.head.auth.throttle import Throttle, place_of


def fail(throttle, times, user="ada", place="a", now=0.0):
    for _ in range(times):
        throttle.begin(user, place, now)


def test_the_wait_doubles_after_three_failures_up_to_a_minute_and_is_then_forgotten():
    throttle, waits = Throttle(), []
    for _ in range(8):
        fail(throttle, 1)
        waits.append(throttle.wait("ada", "a", 0))
    assert waits == [0, 0, 5, 10, 20, 40, 60, 60]
    fail(throttle, 1, now=1000)
    assert throttle.wait("ada", "a", 1000) == 0


def test_guessers_elsewhere_are_slowed_but_do_not_keep_the_user_out():
    throttle = Throttle()
    for place in range(100):
        fail(throttle, 1, place=str(place))
    assert throttle.wait("ada", "7", 0) == 60
    assert throttle.wait("ada", "home", 0) == 0


def test_logging_in_as_oneself_does_not_pay_for_guesses_at_others():
    throttle = Throttle()
    for user in range(10):
        fail(throttle, 1, user=str(user))
        fail(throttle, 1, user="own")
        throttle.succeed("own", "a")
    assert throttle.wait("fresh", "a", 0) == 5


def test_an_ipv6_network_is_one_place():
    assert place_of("2001:db8::1") == place_of("2001:db8::2%eth0") != place_of("2001:db8:1::1")
    assert place_of("192.0.2.1") != place_of("192.0.2.2")


def test_a_good_login_does_not_prolong_the_wait_of_its_address():
    throttle = Throttle()
    for user in range(10):
        fail(throttle, 1, user=str(user))
    fail(throttle, 1, now=100)
    throttle.succeed("ada", "a")
    assert throttle.wait("bob", "a", 100) == 0
