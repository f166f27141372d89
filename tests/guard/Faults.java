import java.util.concurrent.atomic.AtomicLong;

/** HotSpot finds null references, and the end of the stack, by SIGSEGV. */
public class Faults {
	static native void haveMishaps();

	static volatile int[] nothing;

	static int recurse(int depth) {
		return recurse(depth + 1) + 1;
	}

	public static void main(String[] arguments) {
		AtomicLong caught = new AtomicLong();
		Thread thrower = new Thread(() -> {
			for (;;) {
				try {
					nothing[0]++;
				} catch (NullPointerException expected) {
					caught.incrementAndGet();
				}
			}
		});

		System.load(arguments[0]);
		thrower.setDaemon(true);
		thrower.start();
		for (int round = 0; round < 5; round++) {
			long before = caught.get();

			haveMishaps();
			try {
				recurse(0);
			} catch (StackOverflowError expected) {
				while (caught.get() == before)
					Thread.yield();
			}
		}
		System.out.println("survived");
	}
}
