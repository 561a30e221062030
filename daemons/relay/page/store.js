// The pairing, in IndexedDB, which holds a key without showing it to any script.

const STORE = "pairing";
const KEY = "device";

const tabs = new BroadcastChannel("nfltr");

/**
 * @template T
 * @param {IDBTransactionMode} mode @param {(store: IDBObjectStore) => IDBRequest<T>} act
 * @returns {Promise<T>}
 */
function transact(mode, act) {
  return new Promise((resolve, reject) => {
    const opening = indexedDB.open("nfltr");

    opening.onupgradeneeded = () => opening.result.createObjectStore(STORE);
    opening.onerror = () => reject(opening.error);
    opening.onsuccess = () => {
      const transaction = opening.result.transaction(STORE, mode, { durability: "strict" });
      const request = act(transaction.objectStore(STORE));

      transaction.oncomplete = () => resolve(request.result);
      transaction.onabort = () => reject(transaction.error);
      opening.result.close();
    };
  });
}

/** @returns {Promise<Device | undefined>} */
export function loadDevice() {
  return transact("readonly", (store) => store.get(KEY));
}

/** @param {Device | undefined} device */
export async function saveDevice(device) {
  await transact("readwrite", (store) => store.put(device, KEY));
  tabs.postMessage(null);
}

/** @param {() => void} handler Called when another tab has saved. */
export function onDeviceChange(handler) {
  tabs.onmessage = handler;
}
